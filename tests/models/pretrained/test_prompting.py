import pytest
import torch

from memcart.errors import InputError
from memcart.models.lengths import Limit
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.prompting import Prompter
from memcart.models.pretrained.surprisal import surprisals
from tests.pretrained import BERT, CHAT, T5, at_hand, small_gpt

CPU = torch.device("cpu")
PROMPTS = ["Is the sun hot?", "Is ice hot? Answer with yes or no."]
SENTENCES = ["car door is a door", "zyxwv bag is a bag that contains things"]


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    return ModelSource.find(small_gpt(tmp_path_factory.mktemp("gpt")))


@pytest.fixture(scope="module")
def t5():
    return ModelSource.find(at_hand(T5))


@torch.no_grad()
def test_a_causal_models_likelihoods_are_its_own(gpt):
    words, tokenizer, network = ["yes", "7", "nein danke"], gpt.tokenizer(), gpt.generator().eval()

    def log_probability(prompt, word):
        before, after = (
            tokenizer(text)["input_ids"] for text in (f"{prompt}\nAnswer:", f" {word}")
        )
        labels = torch.tensor([[-100] * len(before) + after])
        return -network(torch.tensor([before + after]), labels=labels).loss * len(after)

    found = Prompter.of(gpt).likelihoods(PROMPTS, words, CPU)
    for prompt, row in zip(PROMPTS, found, strict=True):
        for word, score in zip(words, row, strict=True):
            both = [log_probability(prompt, it) for it in {word, word.capitalize()}]
            assert score.item() == pytest.approx(torch.stack(both).logsumexp(0).item(), abs=1e-3)


def test_the_likeliest_word_is_the_free_reply(t5):
    prompter, words = Prompter.of(t5), ["negative", "positive"]
    prompts = [
        f"Is this review positive or negative? {review}" for review in ("I hate it.", "I love it!")
    ]
    assert [reply.lower() for reply in prompter.replies(prompts, Limit(0, 5), 0, CPU)] == words
    assert prompter.likelihoods(prompts, words, CPU).argmax(1).tolist() == [0, 1]


def test_only_a_temperature_varies_replies(gpt):
    def replies(temperature):
        return Prompter.of(gpt).replies(PROMPTS[:1] * 4, Limit(0, 4), temperature, CPU)

    assert (len(set(replies(0))), len(set(replies(1)))) == (1, 4)
    assert max(len(reply.split()) for reply in replies(1)) <= 3


def test_a_prompt_is_the_users_turn():
    prompter = Prompter.of(ModelSource.find(at_hand(CHAT)))
    turns = [{"role": "user", "content": PROMPTS[0]}]
    wanted = prompter.tokeniser.tokenizer.apply_chat_template(turns, add_generation_prompt=True)
    assert prompter.tokeniser.frame.wrap(*prompter.sources(PROMPTS[:1])) == wanted["input_ids"]


def test_a_word_that_begins_another_must_end_the_reply(gpt):
    prompter = Prompter.of(gpt)
    ended = {n for ids, n in prompter.spellings(["not", "not sure"]).items() if ids[-1] == 50256}
    assert ended == {0}


def test_refusals(gpt, t5):
    with pytest.raises(InputError, match="cannot tokenise the answer '不是'"):
        Prompter.of(t5).spellings(["no", "不是"])
    with pytest.raises(InputError, match="at most 64 tokens, but a text has 1"):
        Prompter.of(gpt).sources(["word " * 100])


@torch.no_grad()
def test_causal_surprisal_scores_the_first_word_and_no_padding(gpt):
    tokenizer, network = gpt.tokenizer(), gpt.generator().eval()
    for sentence, found in zip(SENTENCES, surprisals(gpt, SENTENCES, CPU), strict=True):
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer(sentence)["input_ids"]]])
        assert len(found) == ids.shape[1] - 1
        assert sum(found) / len(found) == pytest.approx(
            network(ids, labels=ids).loss.item(), abs=1e-4
        )


@torch.no_grad()
def test_masked_surprisal_hides_each_token_in_turn():
    bert = ModelSource.find(at_hand(BERT))
    tokenizer, network = bert.tokenizer(), bert.generator().eval()
    ids = torch.tensor(tokenizer(SENTENCES[0])["input_ids"])
    wanted = [
        network(
            ids.masked_fill(hidden, tokenizer.mask_token_id)[None],
            labels=ids.masked_fill(~hidden, -100)[None],
        ).loss.item()
        for hidden in torch.eye(len(ids), dtype=torch.bool)[1:-1]
    ]
    assert surprisals(bert, [SENTENCES[0], "a car door is a door"], CPU)[0] == pytest.approx(
        wanted, abs=1e-3
    )
