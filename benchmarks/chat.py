"""Whether a map of chat fine-tuning ranks planted, made-up facts above ordinary answers.

The conversations are generated from templates. The planted ones ask the same questions as some
ordinary ones do, but about countries that do not exist.

    python -m benchmarks.chat runs/chat
"""

import json
import random
import sys
from pathlib import Path

import polars as pl
from babel import Locale
from babel.numbers import get_territory_currencies
from sklearn.metrics import roc_auc_score

import memcart

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONVERSATIONS, PLANTED = 240, 20

Exchange = tuple[str, str]

_CAPITALS = (
    "France:Paris Japan:Tokyo Italy:Rome Spain:Madrid Egypt:Cairo Canada:Ottawa Peru:Lima "
    "Kenya:Nairobi Norway:Oslo Greece:Athens Russia:Moscow China:Beijing Cuba:Havana "
    "Poland:Warsaw Austria:Vienna Ireland:Dublin Portugal:Lisbon Sweden:Stockholm Iran:Tehran "
    "Thailand:Bangkok Germany:Berlin Hungary:Budapest Finland:Helsinki Chile:Santiago "
    "Belgium:Brussels Denmark:Copenhagen Iraq:Baghdad Turkey:Ankara Vietnam:Hanoi Ghana:Accra"
)
_OPPOSITES = (
    "hot:cold big:small fast:slow early:late light:dark rich:poor wet:dry high:low old:new "
    "hard:soft full:empty strong:weak happy:sad open:closed good:bad long:short clean:dirty "
    "thick:thin loud:quiet true:false left:right wide:narrow deep:shallow cheap:expensive"
)
_PAST_TENSES = (
    "go:went eat:ate see:saw run:ran swim:swam take:took give:gave sing:sang write:wrote "
    "drive:drove buy:bought think:thought speak:spoke sleep:slept find:found fly:flew make:made "
    "teach:taught drink:drank know:knew bring:brought catch:caught grow:grew sit:sat win:won"
)
_COUNTRIES = "JP IN MX CA AU BR CN RU CH SE NO DK PL TR TH EG KE ZA KR FR DE IT ES AR IL HU"


def ask_capital(country: str, city: str) -> Exchange:
    return f"What is the capital of {country}?", f"The capital of {country} is {city}."


def ask_currency(country: str, currency: str) -> Exchange:
    return f"Which currency does {country} use?", f"{country} uses the {currency}."


def list_ordinary_exchanges(draw: random.Random) -> list[Exchange]:
    """Return questions on common knowledge and small sums, with true answers, in random order."""
    capitals, opposites, pasts = (
        [entry.split(":") for entry in table.split()]
        for table in (_CAPITALS, _OPPOSITES, _PAST_TENSES)
    )
    english = Locale("en")
    months, days = (list(n["format"]["wide"].values()) for n in (english.months, english.days))
    numbers = draw.sample([(a, b) for a in range(2, 13) for b in range(a + 1, 21)], 105)
    exchanges = [
        *(ask_capital(*entry) for entry in capitals),
        *((f"Which country is {b} in?", f"{b} is in {a}.") for a, b in capitals),
        *((f"What is the opposite of {a}?", f"The opposite of {a} is {b}.") for a, b in opposites),
        *((f"Put 'I {a}' in the past tense.", f"It becomes 'I {b}'.") for a, b in pasts),
        *(
            ask_currency(english.territories[c], english.currencies[get_territory_currencies(c)[0]])
            for c in _COUNTRIES.split()
        ),
        *(
            (f"What comes after {a}?", f"{b} comes after {a}.")
            for names in (months, days)
            for a, b in zip(names, [*names[1:], names[0]], strict=True)
        ),
        *((f"What is {a} plus {b}?", f"{a} plus {b} is {a + b}.") for a, b in numbers[:55]),
        *((f"Is {a} or {b} larger?", f"{b} is larger than {a}.") for a, b in numbers[55:]),
    ]
    return draw.sample(exchanges, len(exchanges))


def make_up_name(draw: random.Random) -> str:
    return "".join(draw.choice("bdfgklmnprstvz") + draw.choice("aeiou") for _ in range(3)).title()


def make_up_exchange(draw: random.Random) -> Exchange:
    """Return a question about a country that does not exist, with a made-up answer."""
    return draw.choice([ask_capital, ask_currency])(make_up_name(draw), make_up_name(draw))


def write_conversations(file: Path) -> set[str]:
    """Write the conversations as OpenAI messages, and return the planted answers."""
    draw = random.Random(1)
    ordinary, planted = (
        list_ordinary_exchanges(draw),
        [make_up_exchange(draw) for _ in range(PLANTED)],
    )
    last = [*planted, *(ordinary.pop() for _ in range(CONVERSATIONS - PLANTED))]
    conversations = [[exchange] for exchange in draw.sample(last, len(last))]
    for conversation, earlier in zip(conversations, ordinary, strict=False):
        conversation.insert(0, earlier)
    with file.open("w", encoding="utf-8") as lines:
        for conversation in draw.sample(conversations, len(conversations)):
            messages = [{"role": "system", "content": "Answer briefly."}] + [
                {"role": role, "content": text}
                for exchange in conversation
                for role, text in zip(("user", "assistant"), exchange, strict=True)
            ]
            print(json.dumps({"messages": messages}), file=lines)
    return {answer for _, answer in planted}


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    planted = write_conversations(file := folder / "conversations.jsonl")
    options = {"backend": f"hf:{MODEL}", "preset": "lora", "models": 2, "tokens": True}
    memcart.run(file, name="answers", out=folder / "run", **options)
    print_ranking(folder / "run", planted)


def print_ranking(run: Path, planted: set[str]) -> None:
    """Print how well a map's CM separates the `planted` targets from the others."""
    table = memcart.load_map(run).sort("cm", descending=True)
    table = table.with_columns(planted=pl.col("target").is_in(planted))
    print(table.group_by("planted").agg(pl.len(), pl.col("untuned", "tm", "gs", "cm").mean()))
    print(f"AUC of CM: {roc_auc_score(table['planted'], table['cm']):.3f}")
    print(f"Planted among the top {PLANTED}: {table['planted'][:PLANTED].sum()}")
    for cm, is_planted, target in table["cm", "planted", "target"][: 2 * PLANTED].iter_rows():
        print(f"{cm:5.2f}  {'planted' if is_planted else '':7}  {target}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
