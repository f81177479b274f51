"""Closed classes of words, in many languages, as `wording.fold` spells them.

A text's language is not known, so a word that is common in another sense elsewhere is left out.
"""

# ruff: noqa: RUF001, SIM905
import regex

NEGATIONS = frozenset(
    """
    not no never none nothing nobody nowhere neither nor without unable
    nicht nichts nie niemals niemand kein keine keinem keinen keiner keines ohne
    niet niets nooit geen zonder
    ikke ikkje inte ej ekki aldrig aldri aldrei ingen inget intet utan uten uden
    ne pas jamais rien aucun aucune sans
    nunca jamás nada nadie ningún ninguna ninguno tampoco sin não nao nenhum nenhuma ninguém sem
    non niente nessun nessuna nessuno senza nu niciodată nimic fără
    nigdy bez nikdy nikad nikada nikoli není nejsou nije nisam nisu nema nėra nav
    не ні нет ни никогда ніколи никога ничего нельзя без немає няма није
    ei eivät emme ette eikä ilman nem nincs nincsenek soha sosem nélkül nuk ez
    değil değildir değilim yok yoktur asla hiç deyil yox emas емес жоқ
    tidak tak bukan belum jangan tanpa nggak gak hindi wala huwag không chưa chẳng đừng
    hapana sio siyo bila hakuna nahi nahin
    δεν δε μην μη οχι ποτε χωρισ ουτε
    לא אין אינו אינה איני אינני בלי ללא ולא שלא
    لا لم لن ليس ليست لست غير بدون مش ولا ولم ولن عدم نه نیست هرگز نہیں نہ
    नहीं नही न मत बिना नाही छैन না নেই নয় নি নাই ਨਹੀਂ નથી નહીં ନାହିଁ නැහැ නැත නෑ
    არ ვერ არა ոչ չի չեմ չէ 안 못
    不 没 沒 未 无 無 非 勿
    """.split()
)

_AUXILIARIES = "am are could did do does had has have is must need should was were would".split()
# English contractions, with their apostrophe or without, and the verb that each negates.
CONTRACTIONS = {"cannot": "can"} | {
    f"{stem}n{apostrophe}t": verb
    for stem, verb in [
        *zip(_AUXILIARIES, _AUXILIARIES, strict=True),
        ("ca", "can"),
        ("wo", "will"),
        ("sha", "shall"),
        ("ai", "is"),
    ]
    for apostrophe in ("'", "")
}

# Words that hold their negation, where its form is enough to tell.
NEGATED_WORD = regex.compile(
    r"""(?x)
      ..m[ae](?:di(?:m|n|k|niz|l[ae]r)?|y[ae]c[ae][kğ]\w*|miş\w*)$ | .m[iuü]yor | ...m[ae]z$  # tr
    | 않 | 없 | 아니 | 아닙 | 아닌 | 못[하해했합] | ^안[되돼됩됐]                # Korean
    | [இவய]ில்லை | இல்லை | முடியா | ாது$ | ില്ല | ഇല്ല | లేదు | లేను | కాదు | ಿಲ್ಲ | ಇಲ್ಲ  # Dravidian
    | ^نمی | ^نشد | ^ندار | (?:য়|ে|ি)নি$                                        # Persian, Bengali
    """
)

# Negations in scripts that have no spaces: Japanese, Thai, Lao, Khmer and Burmese.
UNSPACED_NEGATIONS = ("ません", "なかった", "なくて", "ない", "ไม่", "ບໍ່", "មិន", "គ្មាន", "ဘူး")

# These negate only where the other text has the word without them.
NEGATIVE_PREFIXES = tuple(
    "un in im il ir dis de des dé dés non on o ne nie epä не без бес نا ن չ अ".split()
)
NEGATIVE_SUFFIXES = ("less", "los", "loos", "siz", "suz", "süz")

# What these link can change places, and mean the same.
SYMMETRIC_LINKS = frozenset(
    """
    and or nor vs versus v between & + und oder et ou y e o u ed en og och
    eller ja tai és vagy ve veya ile lub oraz nebo și sau dan atau và hoặc и или і та або και η و أو
    یا או और या 和 与 與 或 跟 及 と や และ หรือ
    """.split()
)

# With one of these, the other order means the same: "dollars to euros", "euros from dollars".
REVERSING_LINKS = frozenset("from by von aus par depuis desde da från fra из от απο من 被".split())

# These word one link in several ways: "dollars to euros", "dollars for euros".
DIRECTED_LINKS = frozenset(
    "to into for towards in nach zu gegen vers en à a para por till til naar na в на".split()
)

# A negation after one of these only ends a question: "or not?"
ALTERNATIVES = frozenset("or oder ou o of eller или".split())

# A few words after one of these, at the end of a text, are a signature.
SIGN_OFFS = frozenset(
    """
    thanks thank thx cheers regards sincerely wishes best danke dank grüsse grüssen gruss merci
    cordialement gracias saludos obrigado obrigada grazie saluti bedankt groet groeten tack
    teşekkürler спасибо ευχαριστω شكرا धन्यवाद
    """.split()
)

# Greetings, thanks and pleas. A clause with no other content word asks nothing of its own.
COURTESIES = SIGN_OFFS | frozenset(
    """
    hi hello hey hiya greetings good morning afternoon evening day there dear team sir madam
    everyone folks guys please pls help advise advice assist kind kindly warm yours many much
    advance appreciated sorry urgent urgently asap ideas anyone hallo guten tag morgen abend bitte
    viele vielen freundlichen hilfe bonjour bonsoir salut plaît hola buenos buenas días tardes favor
    ayuda olá bom dia ciao buongiorno hoi alvast hej merhaba lütfen здравствуйте привет пожалуйста
    ask question quick favour bother trouble problem issue query request γεια παρακαλω مرحبا नमस्ते
    """.split()
)

# A question with one of these is the writer's own, and no form's.
FIRST_PERSON = frozenset(
    "i my ich mein meine meinen je mon ma mes ik mijn mi mis meu minha mio mia я мой мою".split()
)

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_TEENS = "fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety hundred"
NUMERALS = {
    word: str(value)
    for words, values in (
        (f"{_SMALL} {_TEENS}", range(20)),
        (_TENS, range(20, 101, 10)),
        ("first second third fourth fifth sixth seventh eighth ninth tenth", range(1, 11)),
        ("zwei drei vier fünf sechs sieben acht neun zehn", range(2, 11)),
        ("deux trois quatre cinq six sept huit neuf dix", range(2, 11)),
        ("dos tres cuatro cinco seis siete ocho nueve diez", range(2, 11)),
        ("два три четыре пять шесть семь восемь девять десять", range(2, 11)),
        ("一 二 三 四 五 六 七 八 九 十", range(1, 11)),
        ("两", [2]),
    )
    for word, value in zip(words.split(), values, strict=True)
}
