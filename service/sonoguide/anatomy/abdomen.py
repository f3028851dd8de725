"""Describes the abdomen, which is scanned across the stomach and the umbilical vein."""

from sonoguide.anatomy.records import FLUID, Anatomy, Landmark, Measurement, Part, Phantom, Plane

_STOMACH = Part((0.05, 0.03, 0.42), (0.3, 0.25, 0.2), FLUID, landmark="stomach")
_UMBILICAL_VEIN = Part((-0.42, 0, -0.05), (0.3, 0.1, 0.07), FLUID, wall=0.015)

ABDOMEN = Anatomy(
    name="abdomen",
    planes=(Plane("abdomen", ("abdomen", "stomach")),),
    landmarks=(
        Landmark("abdomen", "ellipse", 0.01, "ac|abdominal circumference"),
        Landmark("stomach", "region", 0.0004, "stomach bubble"),
    ),
    measurements=(Measurement("ac", "Abdominal circumference", "11979-2", "perimeter", (30, 440), 0.025, 0.046),),
    level_within_deg=None,
    has_midline=False,
    evidence=("stomach",),
    phantom=Phantom(
        radii=(1, 2, 0.88),
        gaze_points=(_UMBILICAL_VEIN, _STOMACH),
        parts=(
            Part((0, 0, 0), (1, 2, 0.88), 0.36, wall=0.035, landmark="abdomen"),  # trunk
            Part((0.55, -0.55, 0.38), (0.3, 0.56, 0.27), 0.7, paired=True),  # lungs
            Part((-0.58, -0.51, 0.26), (0.32, 0.52, 0.3), FLUID, wall=0.06),  # heart
            Part((-0.58, 0.54, -0.24), (0.32, 0.55, 0.36), 0.75),  # bowel
            Part((0.58, 0.44, 0.4), (0.22, 0.46, 0.19), 0.14, wall=0.025, paired=True),  # kidneys
            Part((-0.35, 0.85, 0), (0.2, 0.35, 0.2), FLUID),  # bladder
            Part((0.66, 0, 0), (0.08, 3, 0.08), 1),  # vertebral bodies
            Part((0.82, 0, 0.11), (0.06, 3, 0.05), 1, paired=True),  # vertebral arches
            _STOMACH,
            _UMBILICAL_VEIN,
        ),
    ),
)
