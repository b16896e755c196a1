"""A small English and Dutch lexicon that fills the ten sentence templates."""

from typing import NamedTuple


class Word(NamedTuple):
    """A word, phrase or sentence in both English and Dutch."""

    en: str
    nl: str


class Inflected(NamedTuple):
    """The singular and plural forms of a word or phrase."""

    singular: Word
    plural: Word

    def form(self, is_plural: bool) -> Word:
        return self.plural if is_plural else self.singular


def _words(*pairs: str) -> list[Word]:
    return [Word(*pair.split()) for pair in pairs]


def _nouns(*entries: str) -> list[Inflected]:
    """Parse nouns, and put the definite article before each form.

    An entry lists the English singular and plural, and the Dutch article, singular and plural.
    """
    return [
        Inflected(Word(f"the {one}", f"{article} {een}"), Word(f"the {more}", f"de {meer}"))
        for one, more, article, een, meer in map(str.split, entries)
    ]


def _verbs(*entries: str) -> list[Inflected]:
    """Parse verbs. An entry lists the English stem, and the Dutch singular and plural."""
    return [
        Inflected(Word(f"{stem}s", singular), Word(stem, plural))
        for stem, singular, plural in map(str.split, entries)
    ]


PEOPLE = _nouns(
    "child children het kind kinderen",
    "cook cooks de kok koks",
    "dancer dancers de danser dansers",
    "driver drivers de chauffeur chauffeurs",
    "gardener gardeners de tuinier tuiniers",
    "girl girls het meisje meisjes",
    "guest guests de gast gasten",
    "member members het lid leden",
    "pilot pilots de piloot piloten",
    "singer singers de zanger zangers",
    "soldier soldiers de soldaat soldaten",
    "student students de student studenten",
    "waiter waiters de ober obers",
    "writer writers de schrijver schrijvers",
)
ELITE = _nouns(
    "bishop bishops de bisschop bisschoppen",
    "captain captains de kapitein kapiteins",
    "emperor emperors de keizer keizers",
    "judge judges de rechter rechters",
    "minister ministers de minister ministers",
    "prince princes de prins prinsen",
)
GROUPS = _nouns("choir choirs het koor koren", "club clubs de club clubs")
VEHICLES = _nouns(
    "bus buses de bus bussen",
    "ship ships het schip schepen",
    "taxi taxis de taxi taxi's",
    "tram trams de tram trams",
)
TRANSITIVE = _verbs(
    "follow volgt volgen",
    "greet groet groeten",
    "help helpt helpen",
    "thank bedankt bedanken",
    "trust vertrouwt vertrouwen",
    "visit bezoekt bezoeken",
    "warn waarschuwt waarschuwen",
)
INTRANSITIVE = _verbs(
    "eat eet eten",
    "learn leert leren",
    "play speelt spelen",
    "read leest lezen",
    "talk praat praten",
    "work werkt werken",
)
STATIVE = _verbs("fear vreest vrezen", "hear hoort horen", "hope hoopt hopen", "know weet weten")
ADVERBS = _words("always altijd", "often vaak", "rarely zelden", "sometimes soms")
PREPOSITIONS = _words("behind achter", "beside naast", "in in")
PRONOUNS = _words("her haar", "him hem", "me mij", "us ons")

SYNONYMS = [
    ("aeroplane", "airplane", "het vliegtuig"),
    ("aubergine", "eggplant", "de aubergine"),
    ("biscuit", "cookie", "het koekje"),
    ("doughnut", "donut", "de donut"),
    ("jumper", "sweater", "de trui"),
    ("lorry", "truck", "de vrachtwagen"),
    ("pushchair", "stroller", "de wandelwagen"),
    ("torch", "flashlight", "de zaklamp"),
]
"""Triples of a British word, its American synonym and their Dutch translation."""


class Idiom(NamedTuple):
    """An idiom made of a preposition and a noun, each of which also has a literal use."""

    preposition: Word
    noun: Word
    paraphrase: str
    """The Dutch translation of the idiom as a whole."""


IDIOMS = [
    Idiom(Word("across", "over"), Word("the board", "de plank"), "overal"),
    Idiom(Word("around", "rond"), Word("the clock", "de klok"), "onafgebroken"),
    Idiom(Word("by", "bij"), Word("the book", "het boek"), "volgens voorschrift"),
    Idiom(Word("off", "van"), Word("the cuff", "de manchet"), "onvoorbereid"),
    Idiom(Word("off", "van"), Word("the record", "de plaat"), "vertrouwelijk"),
    Idiom(Word("on", "op"), Word("the house", "het huis"), "gratis"),
    Idiom(Word("on", "op"), Word("the spot", "de vlek"), "ter plekke"),
    Idiom(Word("out of", "uit"), Word("the blue", "het blauw"), "zomaar ineens"),
]
