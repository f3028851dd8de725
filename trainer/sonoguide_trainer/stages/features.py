"""The frozen encoder, and its cached features for labelled frames."""

import hashlib
from functools import cache, cached_property, partial

from numpy.random import Generator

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
        return self._labelled("train", self.corpus.recipe.classifier.examples)

    @cached_property
    def validation(self) -> Table:
        return self._labelled("validation", max(self.corpus.recipe.classifier.examples // 8, 50))

    def _labelled(self, split: Split, count: int) -> Table:
        examples = cache(partial(self.corpus.examples, split))

        def make(rng: Generator) -> Row:
            example = examples().draw(rng)
            labels = {"plane": example.plane, "brain_plane": example.brain_plane, "target": example.target}
            return {"features": self.encode(example.frame), **labels}

        return self.workshop.collect(f"{split}-features", self.key, count, make)
