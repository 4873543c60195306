from promptrig.data.sources import SAMPLE
from promptrig.files import write_text
from tools.sample.contents import sample_files

if __name__ == "__main__":
    for name, text in sample_files().items():
        write_text(SAMPLE / name, text)
        print(SAMPLE / name)
