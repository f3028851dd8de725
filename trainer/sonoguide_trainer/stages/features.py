"""The frozen encoder, and its cached features for labelled frames."""

import hashlib
from collections.abc import Callable
from functools import cache, cached_property, partial

from numpy.random import Generator
from numpy.typing import ArrayLike

from sonoguide import frames
from sonoguide.vocabulary import Floats, Pixels
from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.data.stills import Split
from sonoguide_trainer.export import FrameModel
from sonoguide_trainer.fitting import Workshop
from sonoguide_trainer.recipe import fingerprint
from sonoguide_trainer.tables import Row, Table


class Features:
    def __init__(self, workshop: Workshop, corpus: Corpus, encoder_graph: bytes) -> None:
        self.workshop, self.corpus = workshop, corpus
        self.key = fingerprint(hashlib.sha256(encoder_graph).hexdigest(), corpus.key())
        self._encoder = FrameModel(encoder_graph)

    def encode(self, pixels: Pixels) -> Floats:
        return self._encoder(frames.prepare(pixels, self.corpus.recipe.encoder.size))

    @cached_property
    def training(self) -> Table:
        return self.labelled("train")

    @cached_property
    def validation(self) -> Table:
        return self.labelled("validation")

    def labelled(self, split: Split, strand: Callable[[Pixels, Generator], ArrayLike] | None = None) -> Table:
        examples, recipe = cache(partial(self.corpus.examples, split)), self.corpus.recipe.classifier

        def make(rng: Generator) -> Row:
            example = examples().draw(rng)
            labels = {name: getattr(example, name) for name in ("plane", "brain_plane", "target", "origin")}
            return {"features": self.encode(example.frame), **labels} | (
                {"strand": strand(example.frame, rng)} if strand else {}
            )

        count = recipe.examples if split == "train" else max(recipe.examples // 5, 50)
        return self.workshop.collect(f"{split}-features", fingerprint(self.key, strand and recipe), count, make)
