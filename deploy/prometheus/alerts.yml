groups:
  - name: sonoguide
    rules:
      - alert: SonoguideDown
        expr: up{job="sonoguide"} == 0 or absent(up{job="sonoguide"})
        for: 1m
        labels: { severity: page }
        annotations: { summary: A replica does not answer. }

      # An unready replica gets no requests to fail. A start or a drain is over well before this fires.
      - alert: SonoguideNotReady
        expr: sum by (instance) (rate(sonoguide_errors_total{code="not_ready"}[1m])) > 0
        for: 3m
        labels: { severity: page }
        annotations: { summary: "A replica cannot reach Redis, Triton or a model." }

      - alert: SonoguideFailing
        expr: sum(rate(sonoguide_errors_total{code=~"engine_unavailable|engine_failed|store_unavailable|storage_full|internal"}[2m])) > 0.1
        for: 2m
        labels: { severity: page }
        annotations: { summary: "Triton, Redis or the service is failing requests." }

      - alert: SonoguideSlow
        expr: >-
          sum(rate(sonoguide_stage_seconds_bucket{stage="step", le="0.167"}[5m]))
          / sum(rate(sonoguide_stage_seconds_count{stage="step"}[5m])) < 0.99
        for: 5m
        labels: { severity: page }
        annotations: { summary: Over 1% of steps take longer than a step lasts. }

      - alert: SonoguideOverloaded
        expr: >-
          sum(rate(sonoguide_packets_total{outcome="dropped"}[5m])) > 0.5
          or sum(rate(sonoguide_errors_total{code=~"overloaded|too_many_sessions"}[5m])) > 0.5
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: Frames are dropped or refused. Add replicas. }

      - alert: SonoguideNearlyFull
        expr: avg(sonoguide_load) > 0.9
        for: 10m
        labels: { severity: ticket }
        annotations: { summary: New scans will soon be refused. Add replicas. }

      - alert: SonoguideTurningScansOut
        expr: sum(increase(sonoguide_scans_turned_out_total[10m])) > 0
        labels: { severity: page }
        annotations: { summary: Scans in progress have lost their room. }

      - alert: SonoguideLosingState
        expr: sum(increase(sonoguide_resets_total{reason="state_lost"}[10m])) > 0
        labels: { severity: ticket }
        annotations: { summary: Redis lost the state of live scans. }

      - alert: SonoguideReleaseStuck
        expr: max(sonoguide_release_waiting) > 0
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: The repository's current release cannot be loaded. }

      - alert: SonoguideUnfamiliarImagery
        expr: >-
          sum(rate(sonoguide_probe_status_total{status="unfamiliar_imagery"}[1h]))
          / sum(rate(sonoguide_probe_status_total[1h])) > 0.5
        for: 30m
        labels: { severity: ticket }
        annotations: { summary: Most frames are unlike the training data. A scanner or its settings may have changed. }
