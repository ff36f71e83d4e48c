"""Captions to words and back, as pycocoevalcap's Penn Treebank (PTB) tokenizer does, without Java.

Released models and runs depend on exactly these words, so `scoring` adds to them from outside.

Most text is plain words between spaces and passes straight through. Anything else is cut by
longest match among `_RULES`. The rules read the text's *shape*, a string of the same length in
which `é` stands for every letter or accent beyond ASCII, and `0` for every such digit.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import pairwise

_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_OPENING = {"-lrb-": "(", "-lsb-": "[", "-lcb-": "{"}
_CLOSING = {"-rrb-": ")", "-rsb-": "]", "-rcb-": "}"}
_CLITICS = {"'s", "'m", "'d", "'re", "'ve", "'ll", "n't"}
_TWO_WORDS = {"cannot", "gonna", "wanna", "gotta", "lemme", "gimme"}  # cut after three letters

# pycocoevalcap means to drop brackets too, but looks for their names in upper case.
_DROPPED = {*".?!,:;-'`\"‘’‚‛“”„‟«»‹›–—―…‐‑", "&quot;", "&apos;", "&nbsp;", "&mdash;", "&ndash;"}
_SYMBOLS = {"&lt;": "<", "&gt;": ">", "€": "$", "¤": "$", "£": "#", "¢": "cents"}
_FRACTIONS = {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
_RESPELLED = _BRACKETS | _SYMBOLS | _FRACTIONS

# Abbreviations keep their period. These do so in any case...
_ABBREVIATIONS = """
    mr mrs ms dr drs prof profs sen sens rep reps atty attys lt col gen messrs gov govs adm rev maj
    sgt cpl pvt capt st ste ave pres lieut hon brig cmdr comdr pfc spc supt supts det mt ft adj adv
    asst assoc ens insp mlle mme msgr sfc vs alex wm jos cie cf treas invt elec natl mfg mtg dept
    jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri
    ala ariz calif colo conn ct dak fla ga ind kan kans ky md mich minn mo mont neb nev okla penn
    tenn va vt wis wisc wyo inc co cos corp pty pte ltd plc rt bancorp bhd assn univ intl sys
    tel est ext sq jr sr bros ph.d ed.d blvd rd esq etc al seq bldg
"""
# ...these only with a capital, since they are words as well, and these only before a number.
_CAPITAL_ABBREVIATIONS = "Miss Az Ark Del Ill La Mass Ore Pa Tex Wash"
_NUMBER_ABBREVIATIONS = "ca fig figs prop no nos art pp op"
# Before one of these, the period after a single letter ends a sentence and marks no initial.
_SENTENCE_STARTS = """
    A About According Additionally After An As At But Earlier He Her Here However If In It Last
    Many More Mr. Ms. Now Once One Other Our She Since So Some Such That The Their Then There
    These They This We When While What Yet You
"""

_REACH = 512  # how far a rule looks, so that junk without spaces takes linear time
_LETTER, _ALNUM, _QUOTE = "[A-Za-zé]", "[A-Za-zé0-9]", "['’]"
_WORD = rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*"
_PART = rf"(?:[dDoOlL]['’`]{_ALNUM})?{_ALNUM}+"
_COMPOUND = rf"{_PART}(?:[-_‐‑]{_PART})*"
_CLITIC = rf"{_QUOTE}(?i:[smd]|re|ve|ll)"
_ACRONYM = r"[A-Za-z](?:\.[A-Za-z])+"
_SLASHED = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_URL_PATH = r"[^\s\"<>|()]+[^\s\"<>|.!?(){},-]"


def _any_of(words: str) -> str:
    return "|".join(re.escape(word) for word in words.split())


# A rule's token is its first group, or else all of it. What follows the group counts towards the
# longest match, and is then read again. Of equally long matches the first wins.
_RULES = (
    r"</?[A-Za-z][\w:.-]*/?>",
    r"&(?i:amp|lt|gt|quot|apos|nbsp|[mn]dash);|&#\d+;",
    r"(?i:(can)not|(gon|wan)na|(got)ta|(lem|gim)me)",
    r"(?i:('t)(?:is|was))",
    rf"({_WORD}){_CLITIC}",  # dog|'s
    r"(?i:([a-z]*[a-mo-z])n['’`]t)",  # is|n't
    _WORD,
    rf"(?i:{_QUOTE}(?:n{_QUOTE}|n(?!\S)|em|till?|cause|[2-9]0s)|{_QUOTE}\d\d(?!\S))",  # 'em, '90s
    rf"(?i:[ldj]|ol|dunkin|somethin){_QUOTE}",
    r"(?i:c'mon|c'est|e'er|s'mores|ev'ry|li'l|nat'l|nor'easter)",
    rf"[A-HJ-XZn]['’`]{_LETTER}{{2,}}",  # M'Baku
    rf"{_LETTER}+[aeiouyAEIOUY]['’`][aeiouA-Z]{_LETTER}*",  # ma'am
    rf"([yY]{_QUOTE}){_LETTER}",  # y'|all
    rf"(?i:https?)://{_URL_PATH}",
    rf"(?:www\.(?:[\w-]+\.)+[A-Za-z]{{2,4}}|(?:[a-zé]+\.)+(?:com|net|org|edu))(?:/{_URL_PATH})?",
    r"[A-Za-z0-9][^\s\"<>|(){}]*@(?:[^\s\"<>|(){}.]+\.)*[^\s\"<>|(){}.]+",
    rf"@[A-Za-z_]\w*|#{_LETTER}+",
    rf"({_CLITIC}|(?i:n['’`]t))[^A-Za-z]",
    r"\d\d?[-/]\d\d?[-/]\d{2,4}",
    r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)|[⁰¹²³⁴-⁹]+|[₀-₉]+",
    r"(?:\d{1,4}-)?\d{1,4}/\d{1,4}",
    r"(?i:-[lr][rsc]b-|(?:pro|anti)-|c\+\+|[cf]#)",
    rf"{_SLASHED}(?:\\?/{_SLASHED}){{1,2}}",  # black/white
    r"[A-Z]*\$",
    rf"(?i:{_any_of(_ABBREVIATIONS)})\.",
    rf"(?=[A-Z])(?i:{_any_of(_CAPITAL_ABBREVIATIONS)})\.",
    rf"((?i:{_any_of(_NUMBER_ABBREVIATIONS)})\.) ?\d",
    rf"([A-Za-z])\. +(?=[A-Z])(?i:{_any_of(_SENTENCE_STARTS)}) ",
    rf"(?:{_ACRONYM}|[A-Za-z])\.",
    rf"((?:{_WORD}|{_COMPOUND})\.)[,;:]",  # no sentence ends before a comma
    rf"[A-Za-z0-9][A-Za-z0-9.,]*(?:-(?:{_ACRONYM}\.|[A-Za-z0-9]+))+",  # 3.5-inch
    _COMPOUND,
    r"[A-Z]+(?:(?:&amp;|[+&])[A-Z]+)+",  # AT&T
    r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]",  # :-)
    r"-+|\.{3,}|[?!]+|\*+|_+|#+|@+|<<|>>|''|.",
)


@cache
def _patterns() -> list[re.Pattern[str]]:
    return [re.compile(rule) for rule in _RULES]


def tokenize(text: str) -> list[str]:
    """Return a caption's words, in lower case and without punctuation or white space."""
    if not (text.isascii() and text.isprintable()):
        text = "".join(map(_visible, text))
    # PTB looks ahead into the next caption. Guess that it starts in the same case as this one.
    chunks = [*text.split(), "a" if text.islower() else "A"]
    words: list[str] = []
    for chunk, following in pairwise(chunks):
        if _is_plain(chunk) and (word := chunk.lower()) not in _TWO_WORDS:
            words.append(word)
        elif chunk not in _DROPPED:
            # Only the reading of a final period depends on what follows.
            words.extend(_cut(chunk, following if chunk.endswith(".") else ""))
    return words


def _is_plain(chunk: str) -> bool:
    """Tell a word that no rule would cut: letters, or ASCII letters and digits in any order."""
    return chunk.isalpha() or (chunk.isalnum() and chunk.isascii() and len(chunk) <= _REACH)


def detokenize(words: Sequence[str]) -> str:
    """Join words into a line, with clitics and brackets back in place: `the dog's (red) ball`."""
    text, attach = "", True
    for word in words:
        if word in _CLITICS:
            # Only where it comes apart again: `u.s.` and `'s` do, `man` and `n't` do not.
            last = text.rpartition(" ")[2]
            attach = attach or tokenize(last + word) == [*tokenize(last), word]
        text += "" if attach or word in _CLOSING else " "
        text += _OPENING.get(word) or _CLOSING.get(word) or word
        attach = word in _OPENING
    return text


@lru_cache(maxsize=2**16)
def _cut(chunk: str, following: str) -> tuple[str, ...]:
    shape = f"{chunk} {following} "
    if not shape.isascii():
        shape = "".join(map(_shape, shape))
    start, words = 0, []
    while start < len(chunk):
        matches = (pattern.match(shape, start, start + _REACH) for pattern in _patterns())
        longest = max(filter(None, matches), key=re.Match.end)
        end = longest.end(longest.lastindex or 0)
        if word := _spell(chunk[start:end].lower()):
            words.append(word)
        start = end
    return tuple(words)


def _spell(token: str) -> str:
    """Return the token as PTB writes it, which for punctuation is empty."""
    if token in _DROPPED or token in ("--", "---", "----", "''") or not token.strip("."):
        return ""
    if token in _RESPELLED:
        return _RESPELLED[token]
    if (straight := token.replace("’", "'")) in _CLITICS:
        return straight
    return token.replace("&amp;", "&").replace("(", "-lrb-").replace(")", "-rrb-")


def _visible(character: str) -> str:
    """Control characters and emoji only separate words; a soft hyphen does not even do that."""
    if character == "\xad":
        return ""
    kind = unicodedata.category(character)[0]
    emoji = (character > "\uffff" and kind not in "LMN") or character in "\ufe0e\ufe0f\u20e3\ufffd"
    return " " if kind == "C" or emoji else character


def _shape(character: str) -> str:
    if character.isascii():
        return character
    if unicodedata.category(character)[0] in "LM":
        return "é"
    return "0" if character.isdecimal() else character
