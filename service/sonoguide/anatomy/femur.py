"""Describes the femur, which is scanned along its ossified shaft."""

from sonoguide.anatomy.records import FLUID, Anatomy, Landmark, Measurement, Part, Phantom, Plane

_HIP = Part((-0.9, 0, 0), (0.18, 0.18, 0.18), 0.08, wall=0.015)
_KNEE = Part((0.88, 0, 0), (0.11, 0.16, 0.2), 0.12)

FEMUR = Anatomy(
    name="femur",
    planes=(Plane("femur", ("femur",)),),
    landmarks=(Landmark("femur", "shaft", 0.001, "fl|femur length|femoral shaft|shaft"),),
    measurements=(Measurement("fl", "Femur length", "11963-6", "long_axis", (5, 90), 0.035, 0.056),),
    level_within_deg=45,
    has_midline=False,
    max_off_centre=0.23,
    phantom=Phantom(
        radii=(1.3, 0.9, 0.55),
        gaze_points=(_HIP, _KNEE),
        parts=(
            Part((0, 0, 0.05), (1.3, 0.9, 0.55), 0.3, wall=0.025),  # thigh
            Part((-0.6, -0.4, -0.2), (0.42, 0.42, 0.22), 0.7),  # muscles and vessels, each with its own look
            Part((0.6, -0.4, 0.24), (0.36, 0.42, 0.2), 0.3, wall=0.035),
            Part((-0.58, 0.4, 0.24), (0.42, 0.42, 0.2), FLUID),
            Part((0.6, 0.38, 0.22), (0.4, 0.4, 0.07), 0.7, paired=True),
            Part((0, -0.6, -0.1), (0.08, 0.4, 0.08), FLUID),
            _HIP,
            _KNEE,
            Part((0, 0, 0), (0.8, 0.1, 0.08), 1, landmark="femur"),  # shaft
            *(Part((x, 0, 0), (0.07, 0.06, 0.055), 1) for x in (-0.73, 0.73)),  # its blunt ends
        ),
    ),
)
