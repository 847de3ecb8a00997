site_name: jaxglm
docs_dir: ../docs
site_dir: ../site
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            filters: ["!^_"]
            docstring_options:
              warnings: false
nav:
  - index.md
  - Tutorials: [tutorials/binary.md, tutorials/nominal.md, tutorials/ordinal.md, tutorials/counts.md]
  - Guides:
      - choosing.md
      - models.md
      - inference.md
      - batches.md
      - genes.md
      - genome-scan.md
      - custom.md
      - ecosystem.md
      - saving.md
      - core.md
      - first-calls.md
      - jax.md
      - dask.md
      - from-r.md
      - when-a-fit-goes-wrong.md
  - reference.md
  - benchmarks.md
  - architecture.md
