site_name: minigluon
site_dir: build/manual
use_directory_urls: false  # so that it opens from the disk
exclude_docs: "*.py*"
theme:
  name: readthedocs
  highlightjs: false  # it would come from another site
  navigation_depth: 3
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/reference/at_run_time.py]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_root_toc_entry: false
            show_labels: false
            show_source: false
nav:
  - index.md
  - Guide:
      - migrating.md
      - pytorch.md
      - legacy.md
      - classic.md
      - hybridize.md
      - passes.md
      - files.md
      - onnx.md
      - models.md
      - transformers.md
      - cli.md
      - quantization.md
      - amp.md
      - gpu.md
      - distributed.md
      - performance.md
      - architecture.md
  - Reference:
      - reference/np.md
      - reference/npx.md
      - reference/nn.md
      - reference/training.md
      - reference/data.md
      - reference/probability.md
      - reference/deployment.md
      - reference/classic.md
