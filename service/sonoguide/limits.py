"""The largest inputs that the service accepts. `docs/recovery.md` states the same figures."""

FRAME_PIXELS = 4096 * 3072
PACKET_BYTES = 32 * 2**20
SENSOR_SAMPLES_PER_PACKET = 10_000
DRAWS_PER_STEP = 1_000

CLIP_BYTES = 2 * 2**30
CLIP_SECONDS = 3_600
CLIP_FRAMES = CLIP_SECONDS * 240
CLIP_PIXELS = CLIP_SECONDS * 60 * 3840 * 2160
SIDE_FILE_BYTES = 256 * 2**20
EXAM_FILES = 500  # in one request

QUATERNION_NORM_ERROR = 0.1
SESSION_IDLE_SECONDS = 900
SESSIONS_IN_PROCESS = 10_000
STEPS_AT_ONCE = 256
CLIPS_AT_ONCE = 8
JOBS_AT_ONCE = 2
JOB_NICENESS = 10
PRACTICE_AT_ONCE = 8
STREAMS_AT_ONCE = 2_000
PACKETS_WAITING = 256  # on one stream
BYTES_WAITING = 32 * 2**20
LARGE_BODIES_BYTES = 3 * PACKET_BYTES  # of all the large REST packets in progress

IDLE_SECONDS = 15  # for a body that does not come, or a reply that is not read
MIN_BYTES_PER_SECOND = 4096
PING_SECONDS = 1

PACKETS_REMEMBERED = 640  # ten seconds at 60 frames a second
UNACKNOWLEDGED_BYTES = 128 * 2**10  # of deflated replies, about 1 kB each
