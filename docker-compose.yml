# The demo as a real federation: a SuperLink, three sites that each see only their own file, and a
# job that submits the run and exits with its status. The run folder is runs/compose.
#
#   docker compose up --build --exit-code-from job
#
# Nothing is published and the network is internal, so there is neither TLS nor keys here, and so
# no secure sums. `fedboost deploy` writes a deployment with all three, for your own sites.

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
  environment: {no_proxy: "*"}

x-server: &server
  <<: *container
  entrypoint: [as-owner, experiment.toml, python, -m, fedboost.server.deploy]
  volumes:
    - ./fedboost/server/deploy/demo/experiment.toml:/work/experiment.toml:ro,z
    - ./runs:/work/runs:z

x-site: &site
  <<: *container
  entrypoint:
    - as-owner
    - data.csv
    - fedboost
    - site
    - --server=superlink:8000
    - --insecure
    - --data=data.csv
    - --record=store/record
    - --no-secure
    - --allow-models
    - --allow-targets=diagnosis
    - |
      --allow-columns=radius
      texture
      perimeter
      area
      smoothness
      compactness
      concavity
      concave_points
      symmetry
      fractal_dimension
  restart: unless-stopped
  depends_on: [superlink]
  healthcheck:
    test: [CMD, bash, -c, "(( $$(date +%s) - $$(stat -c %Y store/record/alive) < 30 ))"]
    interval: 20s
    start_period: 60s

services:
  superlink:
    <<: *server
    pull_policy: build
    build:
      context: .
      dockerfile: fedboost/server/deploy/image/Dockerfile  # ./Dockerfile links to it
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
    depends_on: [superlink]

  north:
    <<: *site
    command: [--name=north]
    volumes:
      - ./fedboost/server/deploy/demo/north.csv:/work/data.csv:ro,z
      - north:/work/store

  south:
    <<: *site
    command: [--name=south]
    volumes:
      - ./fedboost/server/deploy/demo/south.csv:/work/data.csv:ro,z
      - south:/work/store

  west:
    <<: *site
    command: [--name=west]
    volumes:
      - ./fedboost/server/deploy/demo/west.csv:/work/data.csv:ro,z
      - west:/work/store

networks:
  default:
    internal: true

volumes:
  north:
  south:
  west:
