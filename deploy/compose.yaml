# Fetches the model's weights, and then captions a folder with no network. See docs/docker.md.
# Relative paths start at this file, unless --project-directory says otherwise.
name: multiview-caption

x-job: &job
  image: ${IMAGE:-multiview-caption}
  user: ${RUN_AS:-1000:1000}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

# Docker would make a missing folder for root. These make it an error.
x-folder: &folder
  type: bind
  bind: { create_host_path: false }

x-model: &model
  <<: *folder
  source: ${MODEL:-./run}
  target: /model
  read_only: true

services:
  fetch-weights:
    <<: *job
    command: [fetch-weights]
    volumes:
      - *model
      - weights:/cache

  caption:
    <<: *job
    depends_on:
      fetch-weights: { condition: service_completed_successfully }
    network_mode: none
    stop_grace_period: 30s
    volumes:
      - *model
      - weights:/cache:ro
      - { <<: *folder, source: "${PHOTOS:-./photos}", target: /images, read_only: true }
      - { <<: *folder, source: "${OUT:-./out}", target: /out }

volumes:
  weights:
