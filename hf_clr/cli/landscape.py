import sys
from contextlib import redirect_stdout

from ..study.landscape import LandscapeSettings, landscape
from ..translation.settings import CorpusSettings
from .flags import Parser
from .process import is_main_process


def main(words: list[str]) -> None:
    parser = Parser("landscape", usage="landscape RUN [RUN ...] --output_dir OUT [--flag value ...]")
    parser.add_settings(LandscapeSettings, CorpusSettings)
    runs, settings = parser.parse_settings(words, most=len(words))
    with redirect_stdout(sys.stderr):  # Libraries print their notices.
        content = landscape(*runs, **settings)
    if is_main_process():
        explained = sum(content["explained_variance"])
        print(
            f"The plane explains {explained:.0%} of the variance. The final model's NLL is {content['final_loss']:.3f}."
        )
        print(f"landscape.json, contours.png and surface.png are in {settings['output_dir']}")
