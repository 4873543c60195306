"""The text of every generated file, by its path in the sample."""

from tools.sample import articles, conversations, pairs


def sample_files() -> dict[str, str]:
    return conversations.files() | articles.files() | pairs.mrpc_files() | pairs.qqp_files()
