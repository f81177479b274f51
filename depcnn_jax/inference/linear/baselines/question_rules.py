"""Sixty patterns that tell a question's type, in the manner of Silva et al. (2011).

They are not the paper's. A language model wrote them from TREC's training questions. Each is
searched for, in any case, in a question's words with single spaces between them.
"""

# Comes before the noun that a question asks for, with up to three words that describe it.
_ASKS = r"^(\w+ )?(what|which|name)( is| are| was| were| 's)?( the name of)?"
_ASKS += r"( (?!of|in|d(o|id)).\S*){0,3} "
_PATTERNS = {
    "ABBR": [
        r"stands? for\b",
        r"\b(abbreviation|acronym|abbreviated)\b",
        r"\bfull form\b|\bshort for\b",
        r"^what (is|are|'s) (an? |the )?(?-i:[A-Z][A-Z.]+) \?",
        r"^what does (?-i:[A-Z][A-Z.]+) mean\b",
    ],
    "DESC": [
        r"^why\b",
        r"^how (do|does|did|can|could|would|should|to|is|are|was|were|come|has|have)\b",
        r"^(define|describe|explain)\b",
        r"^what (does|do|did)\b.* mean\b",
        r"\b(definition|meaning) of\b|\bmeant by\b",
        r"^what (is|are|was|were|'s) (an? )?[\w-]+ \?",
        r"^what (is|are|was|were|'s) (an? )?(?!the )[\w-]+ [\w-]+ \?",
        r"^what (is|are|was|'s) (an? |the )?``? [^']+ ''? \?",
        r"^what (causes?|caused|makes)\b",
        r"^what (happened|happens|became)\b",
        r"\b(origins?|history|derivation) of\b",
        r"\bdifferences? between\b",
        r"\b(known|famous|used) for \?|\bclaim to fame\b",
        r"\bthe (purpose|function|cause|reason|use|effects?|nature|significance) (of|for)\b",
        r"^what (does|do|did|should|can)\b.* (do|believe|say)\b",
        r"^where (did|does) the (term|word|phrase|expression|saying|name)\b",
        r"\b(motto|words to|lyrics)\b",
        r"\bin common\b|\blook like\b",
    ],
    "ENTY": [
        r"\bfear of\b",
        r"\b(called|known as) \?|^what do(es)? .* call\b",
        r"\b(term|word|name|latin|french|spanish) for\b|^how do you say\b",
        r"\bmade (of|from|out of)\b|\bconsists? of\b",
        r"^what (do|does|did)\b.* (eat|drink|collect|wear)\b",
        r"^what (kind|type|sort|breed|species)s? of\b",
        r"\b(best|easiest|fastest) way\b|\bways (to|of)\b",
        _ASKS + r"(colou?r|language|letter|word|currency|religion|instrument)s?\b",
        _ASKS + r"(animal|bird|creature|dog|fish|insect|mammal|snake|horse|plant|tree|flower)s?\b",
        _ASKS + r"(film|movie|book|novel|song|album|show|series|play|poem|magazine|musical)s?\b",
        _ASKS + r"(food|drink|fruit|cocktail|beer|wine|drug|disease|element|metal|gas|product)s?\b",
        _ASKS + r"(game|sport|war|battle|event|holiday|ship|car|weapon)s?\b",
    ],
    "HUM": [
        r"^who(m|se)?\b",
        r"\b(who|whom) \?|^(to|by|with|for) whom\b",
        _ASKS + r"(president|king|queen|leader|ruler|emperor|general|senator|pope)s?\b",
        _ASKS
        + r"(actor|actress|singer|composer|writer|author|poet|painter|artist|director|star)s?\b",
        _ASKS + r"(man|woman|person|character|player|athlete|explorer|scientist|comedian)s?\b",
        _ASKS
        + r"(company|companies|team|organization|group|band|tribe|university|college|school)s?\b",
        r"\b(real|first|last|middle|maiden) name\b",
        r"\b(occupation|profession)\b|\bdo for a living\b",
    ],
    "LOC": [
        r"^where\b|\bwhere \?",
        _ASKS + r"(city|cities|town|capital)s?\b",
        _ASKS + r"(country|countries|nation|continent|nationality)s?\b",
        _ASKS + r"(state|province|county|island|region)s?\b",
        _ASKS + r"(river|lake|sea|ocean|bay|strait|gulf|canal|body of water)s?\b",
        _ASKS + r"(mountain|peak|desert|valley|park|planet|volcano)s?\b",
        _ASKS
        + r"(street|airport|hotel|stadium|museum|building|bridge|website|web site|address)(e?s)?\b",
        r"\b(location|birthplace|capital) of\b|'s capital \?",
    ],
    "NUM": [
        r"^when\b|\bwhen \?",
        r"\bhow many\b",
        r"\bhow much\b",
        r"\bhow (long|old|far|tall|high|big|large|deep|wide|fast|often|hot|cold|heavy)\b",
        r"\b(what|which) (year|date|day|month|century|time|season|age)s?\b",
        r"\b(population|percentage|percent|fraction|number|odds|chances|probability) of\b",
        _ASKS + r"(cost|price|salary|wage|income|fare|rate|value)s?\b",
        _ASKS + r"(temperature|speed|distance|height|weight|length|size|depth|span|expectancy)\b",
        r"\b(zip|area) code\b|\b(phone|telephone) number\b|'s (birthday|birthdate|population)\b",
    ],
}

# They are compiled on first use, since every model's start imports this file.
RULES = [(kind, f"(?i){rule}") for kind, rules in _PATTERNS.items() for rule in rules]
