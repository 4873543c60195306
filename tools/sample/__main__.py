from promptrig.data.origins import SAMPLE
from promptrig.files import write_text
from tools.sample import analogies, articles, conversations, pairs


def sample_files() -> dict[str, str]:
    """The text of every generated file, by its path in the sample."""
    spc = conversations.files() | articles.files() | pairs.mrpc_files() | pairs.qqp_files()
    return spc | analogies.files()


if __name__ == "__main__":
    for name, text in sample_files().items():
        write_text(SAMPLE / name, text)
        print(SAMPLE / name)
