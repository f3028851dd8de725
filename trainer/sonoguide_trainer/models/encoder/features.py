"""Runs the trained encoder, and caches its features of labelled frames for the later stages."""

from collections.abc import Callable
from functools import cache, cached_property, partial

from numpy.random import Generator
from numpy.typing import ArrayLike

from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.crops import Crop
from sonoguide.releases.contract import Layout
from sonoguide_trainer.batches import Columns, Row
from sonoguide_trainer.datasets.splits import Split
from sonoguide_trainer.keys import Key, Part, graph_digest
from sonoguide_trainer.models.graphs import FrameModel
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.sampling.corpus import Corpus


class Features:
    """The exported encoder, together with the data and the runner that the later stages need."""

    def __init__(self, runner: Runner, corpus: Corpus, encoder_graph: bytes, layout: Layout) -> None:
        self.layout = layout
        self.runner = runner
        self.corpus = corpus
        self.key = Key("features", corpus.key(), model=graph_digest(encoder_graph))
        self._encoder = FrameModel(encoder_graph)

    def encode(self, pixels: Pixels) -> Floats:
        """Returns the features of one image of any size."""
        return self._encoder(Crop.whole(pixels).prepare(pixels, self.corpus.recipe.encoder.size))

    @cached_property
    def training(self) -> Columns:
        """Returns the features and labels of the training patients' frames."""
        return self.labelled("train")

    @cached_property
    def validation(self) -> Columns:
        """Returns the features and labels of the validation patients' frames."""
        return self.labelled("validation")

    def labelled(
        self,
        split: Split,
        strand: Callable[[Pixels, Generator], ArrayLike] | None = None,
        strand_key: Key | None = None,
    ) -> Columns:
        """Returns the features and labels of augmented frames, with the output of a gaze `strand` if one is given."""
        examples = cache(partial(self.corpus.examples, split))
        recipe = self.corpus.recipe.classifier

        def make(rng: Generator) -> Row:
            is_extra_still = rng.random() < recipe.sampling.extra_stills
            example = examples().from_any_still(rng) if is_extra_still else examples().draw(rng)
            labels = {name: getattr(example, name) for name in ("plane", "planes", "target", "origin")}
            return {"features": self.encode(example.frame), **labels} | (
                {"strand": strand(example.frame, rng)} if strand else {}
            )

        count = recipe.examples if split == "train" else max(recipe.examples // 5, 50)
        settings = {"classifier": Part(recipe, only={"sampling"}), "strand": bool(strand), **self.corpus.frame_settings}
        key = Key("labelled features", recipe=settings, after=strand_key or self.key)
        return self.runner.collect(f"{split}-features", key, count, make)
