import copy

import pytest
import torch
from torch.testing import assert_close

from ablate import Batch
from ablate.training.edits import apply_edits
from ablate.training.tasks import Network
from tests.training.edits.parts import changed, config_of

pytestmark = pytest.mark.slow
TOKENS = torch.randint(1, 50, (3, 7), generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Load a tiny BERT from a folder, which marks its weights as a download does."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=3, **sizes)
    kind, folder = transformers.BertForSequenceClassification, tmp_path_factory.mktemp("bert")
    model = kind(config)
    for parameter in model.parameters():
        torch.nn.init.uniform_(parameter, -1, 1)
    model.save_pretrained(folder)

    def load(**edit):
        network = Network(torch.nn.Identity(), kind.from_pretrained(folder))
        if edit:
            batch = Batch(TOKENS, TOKENS[:, 0])
            apply_edits(network, config_of("Net", {"a": edit}), lambda: batch, lambda: None)
        return network.model

    return load


def test_a_removed_layer_is_a_model_without_it(load):
    shorter = load()
    del shorter.bert.encoder.layer[1]
    mask = TOKENS > 5
    assert_close(load(remove="*.layer.1")(TOKENS, mask).logits, shorter(TOKENS, mask).logits)


def test_removed_attention_returns_its_pair(load):
    plain = load()
    x = plain.bert.embeddings(TOKENS)
    for layer in plain.bert.encoder.layer:
        x = layer.feed_forward_chunk(x)
    assert_close(load(remove="*.attention").bert(TOKENS).last_hidden_state, x)


def test_removed_dropout_is_gone_from_fused_attention_too(load):
    assert_close(load(remove="*:Dropout").train()(TOKENS).logits, load()(TOKENS).logits)


@pytest.mark.parametrize("part", ["bert.encoder.layer.2", "bert.embeddings"])
def test_reset_draws_as_the_library_does(load, part):
    plain, edited = load(), load(reset=part)
    assert changed(plain, edited) == {name for name in plain.state_dict() if name.startswith(part)}
    for name, weight in edited.get_submodule(part).named_parameters():
        if weight.ndim == 2:
            assert weight.std().item() == pytest.approx(plain.config.initializer_range, rel=0.4)
        else:
            assert weight.eq(1 if name.endswith("LayerNorm.weight") else 0).all()
    assert edited(TOKENS).logits.isfinite().all()


def test_a_removed_block_hands_on_the_position_bias_that_it_was_given():
    transformers = pytest.importorskip("transformers")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2, "num_layers": 3}
    shorter = transformers.T5EncoderModel(transformers.T5Config(vocab_size=50, **sizes)).eval()
    network, batch = Network(torch.nn.Identity(), copy.deepcopy(shorter)), Batch(TOKENS, TOKENS)
    config = config_of("Net", {"a": {"remove": "encoder.block.1"}})
    apply_edits(network, config, lambda: batch, lambda: None)
    del shorter.encoder.block[1]
    assert_close(network(batch).last_hidden_state, shorter(TOKENS).last_hidden_state)
