"""Which frame each length is taken from, and which frames are of one fetus."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.support.kept_frames import MANIFEST, exam_of, frame, frames_of, lengths_in

from sonoguide.step.scale import Scale
from sonoguide.step.selection import quality

LARGE = {"hc": 287, "ac": 268, "fl": 65}
SMALL = {"hc": 258, "ac": 254, "fl": 53}
TWINS = [*LARGE.items(), *SMALL.items()]


def plane(exam, label):
    return next(each for each in exam.planes if each.label == label)


def test_the_head_of_middle_size_is_taken_and_a_stray_file_is_named():
    frames = frames_of(("hc", 170), ("hc", 174), ("hc", 171), ("hc", 173), ("hc", 290))
    exam = exam_of([*frames, frame("hc", 180, 5, score=1, is_good=False)])
    (found,) = exam.measurements
    assert (found.mm, found.frame.clip, found.frames) == (pytest.approx(173), 3, 5)
    assert [(point.x, point.y) for point in found.calipers] == list(frames[3].marking.calipers[0].points)
    assert "The head in file 5 is of another size" in exam.notes[0]


def test_the_longest_good_femur_is_taken():
    exam = exam_of([frame("fl", 53, 0, score=0.99), frame("fl", 65, 1, score=0.8), frame("fl", 70, 2, is_good=False)])
    assert lengths_in(exam) == {"fl": 65}
    assert exam.measurements[0].frame == plane(exam, "femur").best
    assert "file 1 is shorter" in exam.notes[0]


@pytest.mark.parametrize(("name", "mm"), LARGE.items())
@pytest.mark.parametrize("ratio", [0.8, 1.2])
def test_one_good_frame_beats_two_poor_ones(name, mm, ratio):
    poor = [frame(name, ratio * mm, clip, score=1, is_good=False) for clip in (0, 2)]
    assert lengths_in(exam_of([poor[0], frame(name, mm, 1), poor[1]])) == {name: mm}


def test_a_plane_shows_the_frame_that_was_measured():
    exam = exam_of([frame("ac", 150, 0).replace(scale=Scale()), frame("ac", 150, 1, is_good=False)])
    assert (plane(exam, "abdomen").status, plane(exam, "abdomen").best) == ("poor", exam.measurements[0].frame)
    assert "the better view in file 1 gives no length" in exam.notes[0]


def test_a_length_that_no_fetus_has_puts_its_scale_in_doubt_wherever_it_is_used():
    shared = [frame("ac", 240, 0, size=0.5), frame("fl", 110, 1, size=0.5)]
    exam = exam_of([*shared, frame("hc", 280, 2)])
    assert (lengths_in(exam), exam.weight_g) == ({"hc": 280}, None)
    assert ["0.5 mm, gives to the femur" in each.reason for each in exam.withheld[-2:]] == [True, True]
    assert lengths_in(exam_of([*shared, frame("fl", 52, 2, size=0.5)])) == {"ac": 240, "fl": 52}


def test_every_plane_and_measurement_is_accounted_for():
    exam = exam_of([frame("fl", 31, is_good=False), frame("ac", 150, 1).replace(scale=Scale(note="No scale."))])
    statuses = {each.label: each.status for each in exam.planes}
    assert statuses == dict.fromkeys(MANIFEST.checklist, "missing") | {"femur": "poor", "abdomen": "good"}
    reasons = {each.name: each.reason for each in exam.withheld}
    assert reasons == {"ac": "No scale."} | dict.fromkeys(("hc", "bpd", "ofd"), "No frame shows the head.")
    assert "gel" in plane(exam, "femur").remedies[0]
    assert "poor ones" in exam.notes[0]


@given(st.sampled_from(MANIFEST.checklist), st.floats(0, 1), st.booleans())
def test_quality_reads_the_same_for_every_plane(label, score, is_good):
    value = quality(frame("hc", 200, score=score, is_good=is_good).replace(label=label), MANIFEST)
    assert 0 <= value <= 1
    assert (value >= 0.5) == is_good


@given(st.permutations(TWINS), st.booleans())
def test_twins_each_get_a_result_in_any_order(lengths, are_heads_good):
    frames = [each.replace(is_good=are_heads_good or each.subject != "head") for each in frames_of(*lengths)]
    exam = exam_of(frames, 224)
    small, large = sorted(exam.fetuses, key=lambda fetus: fetus.weight_g)
    assert (lengths_in(large), lengths_in(small)) == (LARGE, SMALL)
    assert (exam.measurements, exam.weight_g, exam.age_days) == ([], None, None)
    assert exam.fetuses[0].clips[0] == 0
    assert f"fetus {small.name} is files {', '.join(str(clip + 1) for clip in small.clips)}" in exam.notes[0]
    assert exam.flags[0].text.startswith(f"Fetus {small.name}: Small")


def test_a_poor_frame_of_one_twin_is_not_replaced_by_the_others():
    frames = frames_of(*TWINS)
    frames[3] = frames[3].replace(is_good=False)
    assert [lengths_in(each) for each in exam_of(frames).fetuses] == [LARGE, SMALL]


def test_triplets():
    frames = frames_of(*((name, mm * ratio) for ratio in (1, 0.88, 0.76) for name, mm in LARGE.items()))
    assert [each.clips for each in exam_of(frames).fetuses] == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


@pytest.mark.parametrize(
    ("femur", "clips"), [(31, [[0, 2, 3], [1, 4]]), (49, [[0, 3], [1, 2, 4]]), (40, [[0, 3], [1, 4]])]
)
def test_a_lone_frame_goes_to_the_fetus_that_it_clearly_fits(femur, clips):
    exam = exam_of(frames_of(("hc", 170), ("hc", 255), ("fl", femur), ("ac", 147), ("ac", 228)))
    assert [each.clips for each in exam.fetuses] == clips
    assert any("cannot be told which fetus is in file 3" in note for note in exam.notes) == (femur == 40)


def test_one_file_that_does_not_fit_the_rest_is_a_stray_until_a_person_names_its_fetus():
    frames = frames_of(("ac", 141), ("ac", 193), ("hc", 211), ("fl", 41))
    exam = exam_of(frames, 166)
    assert (lengths_in(exam), exam.flags, len(exam.fetuses)) == ({"hc": 211, "ac": 193, "fl": 41}, [], 1)
    assert exam.notes[0].startswith("The abdomen in file 1 does not fit the rest")
    assert [each.clips for each in exam_of(frames, corrected={0: "B"}).fetuses] == [[1, 2, 3], [0]]


@pytest.mark.parametrize("rest", [[], [("fl", 40)]])
def test_neither_of_two_files_is_a_stray_if_nothing_else_fits_just_one(rest):
    assert [each.clips for each in exam_of(frames_of(("hc", 170), ("hc", 255), *rest)).fetuses] == [[0], [1]]


def test_twins_that_are_too_alike_to_sort_get_a_note():
    exam = exam_of(frames_of(("hc", 268), ("ac", 226), ("fl", 52), ("ac", 200), ("fl", 46)))
    assert exam.notes[0].startswith("The abdomen and the femur each come in two sizes, with the smaller in files 4, 5.")


@given(st.floats(-0.05, 0.05), st.floats(-0.09, 0.09), st.floats(-0.3, 0.11))
def test_frames_that_differ_as_two_sonographers_do_are_of_one_fetus(hc, ac, fl):
    again = [(name, mm * (1 + error)) for (name, mm), error in zip(LARGE.items(), (hc, ac, fl), strict=True)]
    assert len(exam_of(frames_of(*LARGE.items(), *again)).fetuses) == 1


@pytest.mark.parametrize(("clips", "is_warned"), [([5], True), ([3, 4, 5], False)])
def test_sorting_by_size_is_warned_of_until_a_person_has_named_one_twins_files(clips, is_warned):
    exam = exam_of(frames_of(*TWINS), corrected=dict.fromkeys(clips, "B"))
    assert ("sorted by size alone" in exam.notes[0]) == is_warned


def test_the_files_labels_part_twins_of_one_size():
    exam = exam_of(frames_of(*LARGE.items(), *LARGE.items()), labelled=dict(enumerate("BBBAAA")))
    assert [(each.name, each.clips) for each in exam.fetuses] == [("A", [3, 4, 5]), ("B", [0, 1, 2])]


@pytest.mark.parametrize(
    ("corrected", "clips"),
    [
        ({1: "B", 4: "A"}, [[0, 2, 4], [1, 3, 5]]),
        (dict.fromkeys((0, 1, 2), "B"), [[3, 4, 5], [0, 1, 2]]),
        (dict.fromkeys((3, 4, 5), "A"), [[0, 1, 2, 3, 4, 5]]),
    ],
)
def test_a_person_has_the_last_word_on_the_fetus(corrected, clips):
    assert [each.clips for each in exam_of(frames_of(*TWINS), corrected=corrected).fetuses] == clips
