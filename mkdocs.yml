site_name: surflow
site_description: Chances, filled gaps, flagged faults and new samples, from one fit to real data
use_directory_urls: false  # so that the built manual opens from a folder
theme:
  font: false
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            members: false
            docstring_section_style: list
            docstring_options: {warnings: false}
nav:
  - Quick start: index.md
  - choosing.md
  - Tutorials:
      - tutorials/faults.md
      - tutorials/gaps.md
      - tutorials/return-levels.md
      - tutorials/simulation.md
      - tutorials/post-processing.md
      - tutorials/maps.md
      - tutorials/synthetic.md
      - tutorials/conditional-flow.md
      - tutorials/survae.md
  - Fitting data:
      - tables.md
      - rules.md
      - predictions.md
      - anomalies.md
      - series.md
      - ledger.md
      - discrete.md
      - fields.md
      - maps.md
      - information.md
      - large.md
      - command-line.md
  - Composing flows:
      - flows.md
      - layers.md
      - accounting.md
      - own-layer.md
  - Reference:
      - api.md
      - format.md
      - architecture.md
      - benchmarks.md
      - glossary.md
      - bibliography.md
