"""Published networks through `torch.compile`, with nothing left to PyTorch."""

import copy

import pytest
import torch
from support.hub import fetched
from torch.utils import _pytree as pytree

pytestmark = [
    pytest.mark.models,
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::tensormill.frontend.torch.FallbackWarning"),
]


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def pretrained(architecture, repository, **settings):
    import transformers
    from huggingface_hub import hf_hub_download

    fetched(lambda: hf_hub_download(repository, "model.safetensors"))
    return getattr(transformers, architecture).from_pretrained(repository, **settings).eval()


def compiled(network, **options):
    return torch.compile(network, backend="tensormill", **options)


def assert_matches(actual, expected):
    for ours, theirs in zip(*map(pytree.tree_leaves, (actual, expected)), strict=True):
        if isinstance(theirs, torch.Tensor):
            assert ours.shape == theirs.shape
            assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def check(network, *args, **named):
    assert_matches(compiled(network)(*args, **named), network(*args, **named))


def test_resnet():
    check(
        pretrained("ResNetForImageClassification", "microsoft/resnet-50"),
        torch.randn(1, 3, 224, 224),
    )


def test_bert_exported_with_open_sizes():
    import tensormill as tm

    network, ids = (
        pretrained("BertModel", "google-bert/bert-base-uncased"),
        torch.randint(999, 9999, (3, 20)),
    )
    example = {"input_ids": ids[:2, :9], "attention_mask": torch.ones(2, 9, dtype=torch.int64)}
    sizes = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in example}
    model = tm.compile_model(network, example_inputs=example, dynamic_shapes=sizes)
    given = {
        "input_ids": ids,
        "attention_mask": (torch.arange(20) < torch.tensor([[20], [7], [1]])).long(),
    }
    actual = {name: torch.from_numpy(array) for name, array in model.run(given).items()}
    assert_matches(actual, dict(network(**given)))
    assert list(actual) == ["last_hidden_state", "pooler_output"]


def test_gpt2_with_past_keys_and_values():
    network, ids = (
        pretrained("GPT2LMHeadModel", "openai-community/gpt2"),
        torch.randint(999, (1, 68)),
    )
    fast, theirs = compiled(network), network(ids[:, :64]).past_key_values
    ours = copy.deepcopy(theirs)
    for at in range(64, 68):
        token = ids[:, at : at + 1].clone()
        assert_matches(
            fast(token, past_key_values=ours).logits, network(token, past_key_values=theirs).logits
        )
    assert_matches(ours.layers[-1].keys, theirs.layers[-1].keys)


def test_t5():
    network, ids = (
        pretrained("T5ForConditionalGeneration", "google-t5/t5-small"),
        torch.randint(999, (1, 64)),
    )
    check(network, input_ids=ids, attention_mask=(ids > 99).long(), decoder_input_ids=ids[:, :9])


def test_detr():
    """The published backbone is timm's. That of `transformers` is the same, under other names."""
    import transformers

    names = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
    }
    for stage in range(4):
        old, new = rf"model\.layer{stage + 1}\.(\d+)\.", rf"model.encoder.stages.{stage}.layers.\1."
        for at, (theirs, ours) in enumerate((("conv", "convolution"), ("bn", "normalization"))):
            names[rf"{old}downsample\.{at}"] = f"{new}shortcut.{ours}"
            names |= {f"{old}{theirs}{n + 1}": f"{new}layer.{n}.{ours}" for n in range(3)}
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    network = pretrained(
        "DetrForObjectDetection", "facebook/detr-resnet-50", config=config, key_mapping=names
    )
    check(network, torch.randn(1, 3, 480, 640))


def test_wav2vec2():
    check(pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"), torch.randn(1, 80_000))


def test_lstm():
    check(torch.nn.LSTM(128, 256, num_layers=2, bidirectional=True), torch.randn(64, 1, 128))
