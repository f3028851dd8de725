# Each alert is quiet at first, and fires once its series turn bad.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="sonoguide"}', values: 1x10 0x10 }
    alert_rule_test:
      - { alertname: SonoguideDown, eval_time: 9m }
      - alertname: SonoguideDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: page, job: sonoguide }
            exp_annotations:
              summary: A replica does not answer.

  - interval: 1m
    input_series:
      - { series: 'up{job="sonoguide"}', values: 1x10 stale }  # the last replica has gone, and its address with it
    alert_rule_test:
      - { alertname: SonoguideDown, eval_time: 9m }
      - alertname: SonoguideDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: page, job: sonoguide }
            exp_annotations:
              summary: A replica does not answer.

  - interval: 10s
    input_series:
      - { series: 'sonoguide_errors_total{code="not_ready", instance="started"}', values: 0+5x6 30x120 }
      - { series: 'sonoguide_errors_total{code="not_ready", instance="cut off"}', values: _x60 1+5x60 }
    alert_rule_test:
      - { alertname: SonoguideNotReady, eval_time: 2m }
      - { alertname: SonoguideNotReady, eval_time: 4m }
      - alertname: SonoguideNotReady
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: page, instance: cut off }
            exp_annotations:
              summary: A replica cannot reach Redis, Triton or a model.

  - interval: 1m
    input_series:
      - { series: 'sonoguide_errors_total{code="bad_frame"}', values: 0+600x20 }
      - { series: 'sonoguide_errors_total{code="store_unavailable"}', values: 0x10 0+60x10 }
    alert_rule_test:
      - { alertname: SonoguideFailing, eval_time: 9m }
      - alertname: SonoguideFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: Triton, Redis or the service is failing requests.

  - interval: 1m
    input_series:
      - { series: 'sonoguide_stage_seconds_bucket{stage="step", le="0.167"}', values: 0+360x10 3940+340x15 }
      - { series: 'sonoguide_stage_seconds_count{stage="step"}', values: 0+360x26 }
    alert_rule_test:
      - { alertname: SonoguideSlow, eval_time: 9m }
      - alertname: SonoguideSlow
        eval_time: 24m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: Over 1% of steps take longer than a step lasts.

  - interval: 1m
    input_series:
      - { series: 'sonoguide_packets_total{outcome="dropped"}', values: 0+1x10 100+90x15 }
    alert_rule_test:
      - { alertname: SonoguideOverloaded, eval_time: 9m }
      - alertname: SonoguideOverloaded
        eval_time: 24m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Frames are dropped or refused. Add replicas.

  - interval: 1m
    input_series:
      - { series: 'sonoguide_resets_total{reason="gap"}', values: 0+5x20 }
      - { series: 'sonoguide_resets_total{reason="state_lost"}', values: 0x10 3x10 }
    alert_rule_test:
      - { alertname: SonoguideLosingState, eval_time: 9m }
      - alertname: SonoguideLosingState
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Redis lost the state of live scans.

  - interval: 1m
    input_series:
      - { series: 'sonoguide_release_waiting', values: 0 1 1 0x7 1x10 }
    alert_rule_test:
      - { alertname: SonoguideReleaseStuck, eval_time: 2m }
      - alertname: SonoguideReleaseStuck
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: The repository's current release cannot be loaded.

  - interval: 1m
    input_series:
      - { series: 'sonoguide_probe_status_total{status="ok"}', values: 0+300x60 18000x120 }
      - { series: 'sonoguide_probe_status_total{status="unfamiliar_imagery"}', values: 0+60x181 }
    alert_rule_test:
      - { alertname: SonoguideUnfamiliarImagery, eval_time: 59m }
      - alertname: SonoguideUnfamiliarImagery
        eval_time: 170m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: Most frames are unlike the training data. A scanner or its settings may have changed.

  - interval: 1m
    input_series:
      - { series: sonoguide_load, values: 0.5x10 0.95x20 }
      - { series: sonoguide_scans_turned_out_total, values: 0x20 1x10 }
    alert_rule_test:
      - { alertname: SonoguideNearlyFull, eval_time: 15m }
      - { alertname: SonoguideTurningScansOut, eval_time: 15m }
      - alertname: SonoguideNearlyFull
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations:
              summary: New scans will soon be refused. Add replicas.
      - alertname: SonoguideTurningScansOut
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: page }
            exp_annotations:
              summary: Scans in progress have lost their room.
