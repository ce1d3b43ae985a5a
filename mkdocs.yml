site_name: tabular
site_description: A dataframe and scientific-IO engine
site_dir: build/site
use_directory_urls: false # so that the pages open from the disk
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: mkdocs
  highlightjs: false
extra_css: [site.css]
hooks: [docs/site/pages.py]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/docstrings.py]
            docstring_style: null
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Computing:
      - frames.md
      - functions.md
      - nested.md
      - time-series.md
      - plots.md
      - sql.md
      - sql-functions.md
      - tensors.md
      - images.md
      - models.md
      - training.md
      - interchange.md
      - scaling.md
      - devices.md
  - Files:
      - formats.md
      - formats/csv.md
      - formats/json.md
      - formats/excel.md
      - formats/tfrecord.md
      - formats/files.md
      - formats/hdf5.md
      - formats/netcdf.md
      - formats/tensors.md
  - The command:
      - cli.md
      - repl.md
  - API reference:
      - reference/files.md
      - reference/frames.md
      - reference/expressions.md
      - reference/tensors.md
      - reference/types.md
      - reference/models.md
      - reference/plugins.md
      - reference/errors.md
  - The project:
      - compatibility.md
      - performance.md
      - architecture.md
      - optimiser.md
      - kernels.md
      - CONTRIBUTING.md
