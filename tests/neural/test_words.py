"""What a causal language model says of words."""

import json
from itertools import product

import huggingface_hub
import numpy as np
import peft
import pytest
import torch
import transformers

from fedboost import FedBoostError, Pool
from fedboost.models.large import holder
from fedboost.models.large.hub import hub_closed
from fedboost.models.packed import Packed
from fedboost.models.predictors.neural import backbone
from fedboost.models.predictors.neural.causal import CausalModel
from fedboost.models.predictors.neural.settings import harmless_config
from tests.neural.tiny import END, adapted, by_hand, lines, network, tokenizer

TEXTS = [line.split() for line in lines(5, 6)]


def model_of(given, kind="bytes"):
    return Pool([(given, tokenizer(kind))]).packed[0].model


@pytest.mark.parametrize(
    ("kind", "architecture"), [("bytes", "gpt2"), ("pieces", "llama"), ("bytes", "gemma2")]
)
def test_batches_give_what_the_formula_gives_one_prefix_at_a_time(kind, architecture):
    given = network(kind=kind, architecture=architecture)
    for words, scores in zip(TEXTS, model_of(given, kind).score_words(TEXTS), strict=True):
        assert scores == pytest.approx(by_hand(given, words, kind), abs=1e-4)


@pytest.mark.parametrize("kind", ["bytes", "pieces", "words"])
@pytest.mark.parametrize("context", [[], ["ab", "b"]])
def test_the_probabilities_of_all_short_words_add_up_to_at_most_one(kind, context):
    words = ["".join(each) for size in (1, 2, 3, 4) for each in product("abA,.é", repeat=size)]
    scores = model_of(network(kind=kind), kind).score_words([[*context, word] for word in words])
    assert 0.02 < sum(np.exp(each[-1]) for each in scores) <= 1


def test_a_word_that_the_tokenizer_cannot_spell_is_impossible():
    (scores,) = model_of(network(kind="words"), "words").score_words([["a", "zebra", "b"]])
    assert np.isfinite(scores).tolist() == [True, False, True]


def test_a_special_token_in_a_text_is_only_text():
    assert model_of(network()).score_words([["a", END]])[0][1] == -np.inf  # it has no `<`


def test_a_long_text_goes_through_a_window_with_at_least_half_of_it_as_context():
    given = network(kind="words", window=9)
    words = np.random.default_rng(0).choice(["a", "b", "ab"], 30).tolist()
    (scores,) = model_of(given, "words").score_words([words])
    assert scores[:8] == pytest.approx(by_hand(given, words[:8], "words"), abs=1e-4)
    for at in range(9, 30):
        contexts = (words[at - length : at + 1] for length in range(5, 9))
        with torch.no_grad():
            ids = [[0, *tokenizer("words").convert_tokens_to_ids(each)] for each in contexts]
            logs = [given(torch.tensor([i[:-1]])).logits[0, -1].log_softmax(0)[i[-1]] for i in ids]
        assert min(abs(scores[at] - float(each)) for each in logs) < 1e-4


@pytest.mark.parametrize("settings", [{}, {"bias": "all"}, {"modules_to_save": ["ln_f"]}])
def test_an_adapter_scores_as_peft_does_and_leaves_its_backbone_as_it_was(settings):
    given = adapted(network(), 1, **settings)
    tuned = model_of(given)
    plain = CausalModel(tuned.blueprint.model_copy(update={"adapter": None}), tuned.parts)
    before = plain.score_words(TEXTS[:1])[0]
    assert tuned.score_words(TEXTS[:1])[0] == pytest.approx(by_hand(given, TEXTS[0]), abs=1e-4)
    assert plain.score_words(TEXTS[:1])[0].tolist() == before.tolist()


def test_loaded_adapters_share_the_parts_of_their_backbone_which_is_loaded_once(monkeypatch):
    models = [network(), *(adapted(network(), seed) for seed in range(3))]
    pool = Pool([(each, tokenizer()) for each in models])
    assert [part.name for part in pool.parts] == ["model.safetensors", "tokenizer.json"]
    assert max(pool.sizes) < pool.parts[0].size / 10

    holder.release()
    loads = []
    load = backbone._loaded
    monkeypatch.setattr(backbone, "_loaded", lambda *given: loads.append(1) or load(*given))
    scores = [packed.model.score_words(TEXTS[:1])[0].sum() for packed in pool.packed]
    assert len(loads) == 1 and len(set(scores)) == 4


def test_a_pipeline_and_a_folder_of_shards_are_the_same_model(tmp_path):
    network().save_pretrained(tmp_path, max_shard_size="30KB")
    tokenizer().save_pretrained(tmp_path)
    folder = Pool.load(tmp_path)
    pipeline = transformers.pipeline("text-generation", model=str(tmp_path))
    pool = folder + Pool({"pipeline": pipeline, "alone": pipeline.model})
    assert len(folder.parts) > 3
    for packed in pool.packed:
        scores = packed.model.score_words(TEXTS[:1])[0]
        assert scores == pytest.approx(by_hand(network(), TEXTS[0]), abs=1e-4)


def test_settings_from_a_server_name_no_code_that_is_run(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('it ran')")
    monkeypatch.syspath_prepend(tmp_path)
    honest = Pool([(adapted(network(), 0), tokenizer())]).packed[0]
    blueprint = honest.model.blueprint
    config = blueprint.config | {"auto_map": {"AutoModelForCausalLM": "planted.Model"}}
    config |= dict.fromkeys(["attn_implementation", "_attn_implementation_internal"], "no/kernel")
    adapter = blueprint.adapter | {"megatron_config": {"a": 1}, "megatron_core": "planted"}
    hostile = blueprint.model_copy(update={"config": config, "adapter": adapter})
    body = CausalModel(hostile, honest.header.parts, honest.model._adapter).to_bytes()
    scores = Packed.of(honest.header, body).model.score_words(TEXTS[:1])[0]
    assert scores == pytest.approx(honest.model.score_words(TEXTS[:1])[0])


def test_a_models_settings_cannot_send_a_site_to_the_hub():
    nested = {"model_type": "fuyu", "text_config": {"model_type": "dpt", "backbone": "no/such"}}
    assert harmless_config(nested)["text_config"] == {"model_type": "dpt"}
    with hub_closed():
        assert huggingface_hub.is_offline_mode()


def test_folders_that_cannot_be_used_are_refused_with_the_cause(tmp_path):
    def saved(name, **changes):
        network().save_pretrained(tmp_path / name)
        tokenizer().save_pretrained(tmp_path / name)
        config = tmp_path / name / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))
        return tmp_path / name

    (saved("pickled") / "model.safetensors").rename(tmp_path / "pickled/pytorch_model.bin")
    for file in saved("mute").glob("tokenizer*"):
        file.unlink()
    prompt = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    base = transformers.AutoModelForCausalLM.from_pretrained(saved("base"))
    peft.get_peft_model(base, prompt).save_pretrained(tmp_path / "prompt")
    orphan = adapted(network(), 0)
    orphan.peft_config["default"].base_model_name_or_path = "nobody/nothing"
    orphan.save_pretrained(tmp_path / "orphan", save_embedding_layers=False)
    cases = {
        tmp_path / "pickled": "hold pickles",
        tmp_path / "mute": "has no tokenizer",
        tmp_path / "prompt": "of the kind PROMPT_TUNING",
        tmp_path / "orphan": "give --pool hf:nobody/nothing before the adapter",
        saved("masked", architectures=["BertForMaskedLM"]): "no causal language model",
        saved("remote", model_type="homemade"): "no remote code is run",
        saved("deeper", n_layer=3): "its weights lack",
    }
    for folder, cause in cases.items():
        with pytest.raises(FedBoostError, match=cause):
            Pool.load(folder).packed[0].model.score_words(TEXTS)
