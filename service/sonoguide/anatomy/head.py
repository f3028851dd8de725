"""Describes the head, which is scanned on the three axial planes of the brain."""

from sonoguide.anatomy.records import FLUID, Anatomy, Landmark, Measurement, Part, Phantom, Plane, PlanePose

_CSP = Part((-0.38, 0, 0), (0.14, 0.11, 0.07), FLUID, wall=0.02, landmark="csp")
_VENTRICLE = Part((0.38, -0.02, 0.29), (0.3, 0.14, 0.11), FLUID, wall=0.02, paired=True, landmark="ventricle")

HEAD = Anatomy(
    name="head",
    planes=(
        Plane("brain_transventricular", ("head", "csp", "ventricle")),
        Plane("brain_transthalamic", ("head", "csp", "thalami"), pose=PlanePose(3.5, 2, 2)),
        Plane("brain_transcerebellar", ("head",), measured=False, pose=PlanePose(6, 16, 3)),
    ),
    landmarks=(
        Landmark("head", "ellipse", 0.01, "hc|skull|brain|head circumference"),
        Landmark("csp", "region", 0.0002, "cavum.*", "CSP"),
        Landmark("ventricle", "region", 0.0002, "lv|lateral ventricle"),
        Landmark("thalami", "region", 0.0004, "thalamus", is_plural=True),
    ),
    measurements=(
        Measurement("hc", "Head circumference", "11984-2", "perimeter", (35, 400), 0.015, 0.0255),
        Measurement("bpd", "Biparietal diameter", "11820-8", "short_axis", (8, 115), 0.015, 0.0255, "outer to outer"),
        Measurement("ofd", "Occipitofrontal diameter", "11851-3", "long_axis", (10, 140), 0.015, 0.0255),
    ),
    level_within_deg=30,
    has_midline=True,
    phantom=Phantom(
        radii=(1, 0.85, 0.74),
        gaze_points=(_CSP, _VENTRICLE),
        parts=(
            Part((0.1, 1, 0), (0.6, 0.7, 0.5), 0.45),  # neck
            Part((0, 0, 0), (1, 0.85, 0.74), 0.15, wall=0.07, landmark="head"),  # skull
            Part((0, -0.25, 0), (0.9, 0.55, 0.02), 0.75),  # falx
            Part((-0.62, -0.24, 0.24), (0.2, 0.26, 0.07), 0.7, paired=True),  # frontal sulci
            Part((0.66, -0.25, 0.12), (0.13, 0.27, 0.09), 0.65, paired=True),  # parietal sulci
            Part((-0.02, 0.25, 0.14), (0.2, 0.2, 0.12), 0.36, paired=True),  # thalami
            Part((0.64, 0.3, 0.16), (0.17, 0.29, 0.18), 0.45, wall=0.03, paired=True),  # cerebellum
            Part((-0.66, 0.3, 0.25), (0.18, 0.29, 0.17), FLUID, wall=0.04, paired=True),  # orbits
            Part((0, 0.72, 0), (0.45, 0.2, 0.3), 0.8),  # skull base
            _VENTRICLE,
            Part((0.27, 0, 0.29), (0.15, 0.11, 0.07), 0.75, paired=True),  # choroid plexus
            _CSP,
        ),
    ),
)
