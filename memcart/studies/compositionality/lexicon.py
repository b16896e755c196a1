"""A small English and Dutch lexicon that fills the ten sentence templates."""

from typing import NamedTuple


class Bilingual(NamedTuple):
    """A word, phrase or sentence in both English and Dutch."""

    en: str
    nl: str


class Inflected(NamedTuple):
    """The singular and plural forms of a word or phrase."""

    singular: Bilingual
    plural: Bilingual

    def form(self, is_plural: bool) -> Bilingual:
        return self.plural if is_plural else self.singular


def _parse_words(*pairs: str) -> list[Bilingual]:
    return [Bilingual(*pair.split()) for pair in pairs]


def _parse_nouns(*entries: str) -> list[Inflected]:
    """Parse nouns, and put the definite article before each form.

    An entry lists the English singular and plural, and the Dutch article, singular and plural.
    """
    return [
        Inflected(
            Bilingual(f"the {one}", f"{article} {een}"), Bilingual(f"the {more}", f"de {meer}")
        )
        for one, more, article, een, meer in map(str.split, entries)
    ]


def _parse_verbs(*entries: str) -> list[Inflected]:
    """Parse verbs. An entry lists the English stem, and the Dutch singular and plural."""
    return [
        Inflected(Bilingual(f"{stem}s", singular), Bilingual(stem, plural))
        for stem, singular, plural in map(str.split, entries)
    ]


PEOPLE = _parse_nouns(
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
ELITE = _parse_nouns(
    "bishop bishops de bisschop bisschoppen",
    "captain captains de kapitein kapiteins",
    "emperor emperors de keizer keizers",
    "judge judges de rechter rechters",
    "minister ministers de minister ministers",
    "prince princes de prins prinsen",
)
GROUPS = _parse_nouns("choir choirs het koor koren", "club clubs de club clubs")
VEHICLES = _parse_nouns(
    "bus buses de bus bussen",
    "ship ships het schip schepen",
    "taxi taxis de taxi taxi's",
    "tram trams de tram trams",
)
TRANSITIVE = _parse_verbs(
    "follow volgt volgen",
    "greet groet groeten",
    "help helpt helpen",
    "thank bedankt bedanken",
    "trust vertrouwt vertrouwen",
    "visit bezoekt bezoeken",
    "warn waarschuwt waarschuwen",
)
INTRANSITIVE = _parse_verbs(
    "eat eet eten",
    "learn leert leren",
    "play speelt spelen",
    "read leest lezen",
    "talk praat praten",
    "work werkt werken",
)
STATIVE = _parse_verbs(
    "fear vreest vrezen", "hear hoort horen", "hope hoopt hopen", "know weet weten"
)
ADVERBS = _parse_words("always altijd", "often vaak", "rarely zelden", "sometimes soms")
PREPOSITIONS = _parse_words("behind achter", "beside naast", "in in")
PRONOUNS = _parse_words("her haar", "him hem", "me mij", "us ons")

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

    preposition: Bilingual
    noun: Bilingual
    paraphrase: str
    """The Dutch translation of the idiom as a whole."""


IDIOMS = [
    Idiom(Bilingual("across", "over"), Bilingual("the board", "de plank"), "overal"),
    Idiom(Bilingual("around", "rond"), Bilingual("the clock", "de klok"), "onafgebroken"),
    Idiom(Bilingual("by", "bij"), Bilingual("the book", "het boek"), "volgens voorschrift"),
    Idiom(Bilingual("off", "van"), Bilingual("the cuff", "de manchet"), "onvoorbereid"),
    Idiom(Bilingual("off", "van"), Bilingual("the record", "de plaat"), "vertrouwelijk"),
    Idiom(Bilingual("on", "op"), Bilingual("the house", "het huis"), "gratis"),
    Idiom(Bilingual("on", "op"), Bilingual("the spot", "de vlek"), "ter plekke"),
    Idiom(Bilingual("out of", "uit"), Bilingual("the blue", "het blauw"), "zomaar ineens"),
]
