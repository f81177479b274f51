"""Long numbers, e-mail addresses and links, which make two copies of one text look different."""

import re

_LINK = r"(?:[a-z][a-z0-9+.-]{0,20}://|www\.)\S+|[\w-]{1,63}(?:\.[\w-]{1,63}){0,4}\.[a-z]{2,6}/\S*"
_ADDRESS = r"[\w.+'-]{1,64}@[\w-]+(?:\.[\w-]+)+"
_LINK_OR_ADDRESS = re.compile(rf"(?<![\w.+-])(?:{_LINK}|{_ADDRESS})", re.IGNORECASE)
# Letters and digits with any marks between them, and groups of digits with spaces between them.
_CODE = re.compile(r"[a-z\d]+(?:(?:[-_/.,:]|(?<=\d) (?=\d))[a-z\d]+)*", re.IGNORECASE)
_LONG = 5  # Digits. Doses, years and error codes have fewer, and carry meaning.


def mask_identifiers(string: str, mask: str = "#") -> str:
    """Puts `mask` in place of each link, e-mail address, and number or code of five digits or more.

    >>> mask_identifiers("Ref AB-123456, card 4111 2222 3333: error 403, see x.org/a or j@x.org")
    'Ref #, card #: error 403, see # or #'
    """
    if any(sign in string for sign in ("@", "/", "www.", "WWW.")):
        string = _LINK_OR_ADDRESS.sub(mask, string)
    if sum(map(str.isdecimal, string)) < _LONG:
        return string
    return _CODE.sub(lambda code: mask if _is_long(code[0]) else code[0], string)


def _is_long(code: str) -> bool:
    return sum(map(str.isdecimal, code)) >= _LONG
