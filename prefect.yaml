# One book's deployments, for a work pool. `lossflow serve CONFIG` gives the same without one.
#
#   prefect work-pool create lossflow --type process
#   LOSSFLOW_CONFIG=/path/to/lossflow.yaml prefect deploy --all
#   prefect worker start --pool lossflow
#
# The worker needs lossflow installed, and the config at the same path.
name: lossflow

build:
  # Reads the book's name, time zone and schedules from its config (by default ./lossflow.yaml).
  - lossflow.flows.deployments.describe_book:
      id: book
      config: "{{ $LOSSFLOW_CONFIG }}"

pull: []  # the flows come from the installed package

definitions:
  book: &book
    name: "{{ book.name }}"
    parameters:
      config: "{{ book.config }}"
    work_pool:
      name: lossflow
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"

deployments:
  - <<: *book
    entrypoint: lossflow.flows.month_end.month_end
    concurrency_limit: 1
    schedules:
      - slug: month-end
        cron: "{{ book.month_end.cron }}"
        active: "{{ book.month_end.active }}"
        timezone: "{{ book.timezone }}"
  - <<: *book
    entrypoint: lossflow.flows.train.train
    schedules:
      - slug: train
        cron: "{{ book.train.cron }}"
        active: "{{ book.train.active }}"
        timezone: "{{ book.timezone }}"
  - <<: *book
    entrypoint: lossflow.flows.validate.validate
    schedules: []
  - <<: *book
    entrypoint: lossflow.flows.forecast.forecast
    schedules: []
  - <<: *book
    entrypoint: lossflow.flows.mitigate.mitigate
    schedules: []
  - <<: *book
    entrypoint: lossflow.flows.promote.promote
    schedules: []
