"""The media types in which the routes for clips and exams answer."""

JSON = "application/json"
LINES = "application/x-ndjson"
