"""The service's limits on inputs and on load. `docs/recovery.md` and `docs/operating.md` state the same figures."""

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
CLIPS_AT_ONCE = 8  # These may be uploading, waiting for a job process, or running.
PRACTICE_AT_ONCE = 8
STREAMS_AT_ONCE = 2_000
FIRST_READS_AT_ONCE = 8  # New streams take turns to read their first message, since its size is unknown.
PACKETS_WAITING = 256  # on one stream
BATCH_SIZE = 8  # A larger batch would save little, and every step of a batch waits for the last.
HEAVY_FRAME_BYTES = 2 * 2**20  # A larger frame is stepped alone, on the threads that find landmarks.
SMALL_PACKET_BYTES = 2**18  # A sender may always hold this much, however little room is left.
REFUSED_BYTES_PER_SECOND = 2 * 2**20  # A stream of large packets that are refused is read no faster.

# These are the defaults of `sonoguide serve`'s settings, which `docs/operating.md` explains.
MAX_DEFAULT_THREADS = 4
STEPS_AT_ONCE = 256
QUEUE_DELAY_MS = 3
HELD_MB = 96
JOBS_AT_ONCE = 2
JOB_NICENESS = 19

IDLE_SECONDS = 15  # for a body that does not come, or a reply that is not read
MIN_BYTES_PER_SECOND = 4096
PING_SECONDS = 1

PACKETS_REMEMBERED = 640  # ten seconds at 60 frames a second
UNACKNOWLEDGED_BYTES = 128 * 2**10  # of deflated replies, about 1 kB each
