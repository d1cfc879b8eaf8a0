site_name: tensormill
site_description: A deep-learning compiler in Python
use_directory_urls: false  # so that the built site also opens from a folder
exclude_docs: |
  /site/*
  !/site/*.css
hooks: [docs/site/repository_pages.py]
watch: [README.md, examples, src]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network
  navigation_depth: 3
extra_css: [site/manual.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/site/public_names.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - A ten-minute tour: tour.md
      - Concepts: concepts.md
      - Coming from TVM: from-tvm.md
      - Limits: limits.md
      - Reliability: reliability.md
      - Performance: performance.md
  - Compile a model:
      - Models: models.md
      - The command line: cli.md
      - ONNX: onnx.md
      - PyTorch: pytorch.md
      - Language models: llm.md
      - Explaining: explain.md
      - Debugging: debugging.md
      - Quantization: quantization.md
      - Tuning: tuning.md
      - Targets: targets.md
      - Deployment: deploy.md
  - Write your own:
      - Kernels: kernels.md
      - Graphs: graphs.md
      - Modules: nn.md
      - Extensions: extending.md
      - The classic APIs: classic.md
  - Reference:
      - TVMScript: script.md
      - Schedule primitives: schedule.md
      - Operators: operators.md
      - Graph passes: passes.md
      - Files: formats.md
      - Python API:
          - Models: api/models.md
          - Kernels: api/kernels.md
          - Graphs: api/graphs.md
          - Operators: api/operators.md
          - Passes and back ends: api/compiler.md
  - Inside:
      - Architecture: architecture.md
      - Contributing: contributing.md
