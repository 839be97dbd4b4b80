# The demo as a real federation: a SuperLink, three sites that each see only their own file, and a
# job that submits the run and exits with its status. The run folder is runs/compose.
#
#   docker compose up --build --exit-code-from job
#
# Nothing is published and the network is internal, so there is neither TLS nor keys here.
# `fedboost deploy` writes a deployment with both, for your own sites.

x-container: &container
  image: fedboost-demo
  pull_policy: never
  # as-owner gives up root at once, and becomes the user who owns the checkout.
  user: root
  cap_drop: [ALL]
  cap_add: [CHOWN, DAC_OVERRIDE, SETGID, SETUID]
  security_opt: ["no-new-privileges:true"]
  read_only: true
  tmpfs: ["/tmp:mode=1777"]

x-server: &server
  <<: *container
  entrypoint: [as-owner, experiment.toml, python, -m, fedboost.deploy]
  volumes:
    - ./fedboost/deploy/demo/experiment.toml:/work/experiment.toml:ro
    - ./runs:/work/runs

x-site: &site
  <<: *container
  entrypoint: [as-owner, data.csv, flower-supernode, --insecure, --superlink, "superlink:8000"]
  # Not on-failure: a SuperNode exits with 0 when a restarted SuperLink no longer knows it.
  restart: unless-stopped
  depends_on:
    superlink: {condition: service_healthy}
  healthcheck:
    test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9094"]
    interval: 20s
    start_period: 60s

services:
  superlink:
    <<: *server
    pull_policy: build
    build:
      context: .
      dockerfile: fedboost/deploy/image/Dockerfile  # ./Dockerfile links to it
      args: [PYTHON_IMAGE]
    command: [serve, --insecure]
    restart: unless-stopped
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8000"]
      interval: 5s
      start_period: 120s

  job:
    <<: *server
    command: [submit, --insecure]
    restart: "no"
    depends_on:
      superlink: {condition: service_healthy}

  north:
    <<: *site
    command: [--node-config, "name='north' data='data.csv' store='store'"]
    volumes:
      - ./fedboost/deploy/demo/north.csv:/work/data.csv:ro
      - north:/work/store

  south:
    <<: *site
    command: [--node-config, "name='south' data='data.csv' store='store'"]
    volumes:
      - ./fedboost/deploy/demo/south.csv:/work/data.csv:ro
      - south:/work/store

  west:
    <<: *site
    command: [--node-config, "name='west' data='data.csv' store='store'"]
    volumes:
      - ./fedboost/deploy/demo/west.csv:/work/data.csv:ro
      - west:/work/store

networks:
  default:
    internal: true

volumes:
  north:
  south:
  west:
