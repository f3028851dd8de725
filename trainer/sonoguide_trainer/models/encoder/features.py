"""The frozen encoder, and its cached features for labelled frames."""

import hashlib
from collections.abc import Callable
from functools import cache, cached_property, partial

from numpy.random import Generator
from numpy.typing import ArrayLike

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.crops import Crop
from sonoguide.releases.contract import Layout
from sonoguide_trainer.batches import Columns, Row
from sonoguide_trainer.datasets.splits import Split
from sonoguide_trainer.keys import STAGE_VERSIONS, fingerprint
from sonoguide_trainer.models.graphs import FrameModel
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.sampling.corpus import Corpus

_MORE_STILLS = 0.3


class Features:
    def __init__(self, runner: Runner, corpus: Corpus, encoder_graph: bytes, layout: Layout) -> None:
        self.layout = layout
        self.runner = runner
        self.corpus = corpus
        self.key = fingerprint(hashlib.sha256(encoder_graph).hexdigest(), corpus.key(), STAGE_VERSIONS["features"])
        self._encoder = FrameModel(encoder_graph)

    def encode(self, pixels: Pixels) -> Floats:
        return self._encoder(Crop.whole(pixels).prepare(pixels, self.corpus.recipe.encoder.size))

    @cached_property
    def training(self) -> Columns:
        return self.labelled("train")

    @cached_property
    def validation(self) -> Columns:
        return self.labelled("validation")

    def labelled(self, split: Split, strand: Callable[[Pixels, Generator], ArrayLike] | None = None) -> Columns:
        """The features of varied examples with their labels, and with a gaze `strand`'s output if there is one."""
        examples = cache(partial(self.corpus.examples, split))
        recipe = self.corpus.recipe.classifier

        def make(rng: Generator) -> Row:
            example = examples().of_any_still(rng) if rng.random() < _MORE_STILLS else examples().draw(rng)
            labels = {name: getattr(example, name) for name in ("plane", "planes", "target", "origin")}
            return {"features": self.encode(example.frame), **labels} | (
                {"strand": strand(example.frame, rng)} if strand else {}
            )

        count = recipe.examples if split == "train" else max(recipe.examples // 5, 50)
        return self.runner.collect(f"{split}-features", fingerprint(self.key, strand and recipe), count, make)
