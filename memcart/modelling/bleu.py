"""BLEU and chrF, computed by sacreBLEU. Scores range from 0 to 1 unless stated otherwise.

sacreBLEU is imported on use, so that models can be trained and scored on a machine without it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

# These languages are written without spaces. sacreBLEU's Japanese tokeniser is not used, because it
# needs MeCab and a dictionary.
_TOKENISERS = {
    **dict.fromkeys(["zh", "zho", "chi", "cmn", "yue", "wuu", "lzh", "gan", "hsn", "cjy"], "zh"),
    **dict.fromkeys(["zhs", "zht", "ze_zh", "cn"], "zh"),  # These codes and `jp` are not standard.
    "jp": "char",
    **dict.fromkeys(["ja", "jpn", "th", "tha", "km", "khm", "lo", "lao", "my", "mya"], "char"),
}


def _chrf() -> "CHRF":
    from sacrebleu.metrics.chrf import CHRF

    return CHRF()


def _bleu(language: str, effective_order: bool) -> "BLEU":
    from sacrebleu.metrics.bleu import BLEU

    code = language.lower()
    tokeniser = _TOKENISERS.get(code) or _TOKENISERS.get(code.partition("_")[0], "13a")
    return BLEU(tokenize=tokeniser, effective_order=effective_order, force=True)


def sentence_bleu(outputs: Sequence[str], references: Sequence[str], language: str) -> list[float]:
    metric = _bleu(language, effective_order=True)
    pairs = zip(outputs, references, strict=True)
    return [min(1.0, metric.sentence_score(out, [ref]).score / 100) for out, ref in pairs]


def sentence_bleu_signature(language: str) -> str:
    metric = _bleu(language, effective_order=True)
    # sacreBLEU has a signature only after it has counted references.
    metric.sentence_score("", [""])
    return str(metric.get_signature())


def bleu_and_chrf(
    outputs: Sequence[str], references: Sequence[str], language: str
) -> tuple[dict[str, float], dict[str, str]]:
    """Return corpus BLEU and chrF from 0 to 100, as papers report them, and their signatures."""
    metrics = {"bleu": _bleu(language, effective_order=False), "chrf": _chrf()}
    scores = {
        name: metric.corpus_score(outputs, [references]).score for name, metric in metrics.items()
    }
    return scores, {name: str(metric.get_signature()) for name, metric in metrics.items()}


def sentence_chrf(outputs: Sequence[str], references: Sequence[str]) -> list[float]:
    metric, pairs = _chrf(), zip(outputs, references, strict=True)
    return [metric.sentence_score(out, [ref]).score / 100 for out, ref in pairs]


def corpus_bleu(outputs: Sequence[str], references: Sequence[str], language: str) -> float:
    metric = _bleu(language, effective_order=False)
    return min(1.0, metric.corpus_score(outputs, [references]).score / 100)
