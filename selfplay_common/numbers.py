"""Lines of whole numbers as people type and paste them."""

import re

from selfplay_common.errors import InputError

PLAIN = str.maketrans(dict.fromkeys("[](){}\"'\ufeff", " ") | {"\N{MINUS SIGN}": "-"})
"""For `str.translate`: drops brackets and quotes, and undoes typesetting."""


def split_numbers(text: str, most: int) -> list[str]:
    """The words between commas, semicolons or white space. Brackets and quotes are ignored.

    Past `most` words the rest is one more, which bounds the work on a wrong file piped in.
    """
    bare = text.translate(PLAIN).strip().rstrip(",; \t")
    words = re.split(r"\s*[,;]\s*|\s+", " ".join(bare.split(maxsplit=most)), maxsplit=most)
    return words if bare else []


def whole_number(word: str, what: str) -> int:
    # Spreadsheets and np.savetxt write 4 as 4.0 or 4.0e+00.
    number = re.fullmatch(r"[+-]?[0-9]{1,15}(\.[0-9]{0,30})?([eE][+-]?[0-9]{1,2})?", word)
    if not word:
        raise InputError(f"{what} is blank; write 0 for none")
    if not number or not float(word).is_integer():
        raise InputError(f"{what} is {word!r:.40}, expected a whole number")
    return int(float(word))
