"""The text of every generated file, by its path in the sample."""

from tools.sample import analogies, articles, conversations, pairs


def sample_files() -> dict[str, str]:
    spc = conversations.files() | articles.files() | pairs.mrpc_files() | pairs.qqp_files()
    return spc | analogies.files()
