import pytest

from support.tiny import save_tiny


@pytest.fixture(scope="session")
def tiny_overrides(tmp_path_factory):
    """`overrides` that put a tiny model in the place of each of the demo's backbones."""
    folder = tmp_path_factory.mktemp("models")
    bart, t5, gpt2 = (str(save_tiny(kind, folder / kind)) for kind in ("bart", "t5", "gpt2"))
    return {
        "spc": {"all": {"backbone": bart, "max_new_tokens": 4}},
        "paraphrase": {"all": {"backbone": t5, "max_new_tokens": 1}},
        "analogy": {
            "all": {"backbone": bart, "max_new_tokens": 4},
            "any_causal": {"backbone": gpt2},
        },
    }
