"""Describes the thorax, which is scanned across the four chambers of the heart."""

from sonoguide.anatomy.records import FLUID, Anatomy, AreaRatio, Landmark, Part, Phantom, Plane

_HEART = Part((-0.3, 0, 0.1), (0.5, 0.3, 0.44), 0.45, wall=0.02, landmark="heart")
_SPINE = Part((0.72, 0, 0), (0.08, 3, 0.08), 1)

CARDIOTHORACIC_RATIO = AreaRatio(
    "ctr",
    "Cardiothoracic area ratio",
    "59076-0",
    # A heart narrows towards its apex, so its outline is further from an ellipse than a skull's.
    Landmark("heart", "ellipse", 0.003, "cardiac|cardiac circumference", max_misfit=0.08),
)

THORAX = Anatomy(
    name="thorax",
    planes=(Plane("thorax", ("thorax", "heart")),),
    landmarks=(
        Landmark("thorax", "ellipse", 0.01, "chest|thoracic circumference"),
        CARDIOTHORACIC_RATIO.inner,
    ),
    measurements=(),
    level_within_deg=None,
    has_midline=False,
    max_off_centre=0.21,
    evidence=("heart",),
    ratio=CARDIOTHORACIC_RATIO,
    phantom=Phantom(
        radii=(1, 2, 0.92),
        gaze_points=(_HEART, _SPINE),
        parts=(
            Part((0, 0, 0), (1, 2, 0.92), 0.3, wall=0.05, landmark="thorax"),  # chest wall
            Part((0.3, -0.2, 0.42), (0.45, 0.75, 0.34), 0.6, paired=True),  # lungs
            Part((-0.55, 0.52, -0.4), (0.34, 0.53, 0.3), 0.1, wall=0.04),  # liver, under the diaphragm
            Part((0.55, 0.46, 0.42), (0.26, 0.47, 0.22), FLUID, wall=0.025),  # stomach
            Part((-0.58, -0.5, -0.36), (0.3, 0.51, 0.26), 0.75),  # thymus
            Part((0.55, -0.46, -0.4), (0.22, 0.47, 0.18), FLUID, wall=0.025),  # aortic arch
            Part((-0.45, -0.5, 0), (0.14, 0.42, 0.14), FLUID, wall=0.03),  # pulmonary artery
            Part((0.5, 0, 0.1), (0.06, 3, 0.06), FLUID),  # descending aorta
            _SPINE,
            _HEART,
            Part((-0.5, 0, -0.06), (0.2, 0.2, 0.12), FLUID),  # ventricles
            Part((-0.48, 0, 0.27), (0.22, 0.2, 0.12), FLUID),
            Part((-0.08, 0, -0.06), (0.15, 0.14, 0.13), FLUID),  # atria
            Part((-0.06, 0, 0.26), (0.14, 0.14, 0.12), FLUID),
        ),
    ),
)
