site_name: keras-gmpcaps
site_description: Multi-prototype capsule networks for Keras 3
site_dir: dist/manual
use_directory_urls: false  # so that it can be read from disk

theme:
  name: material
  font: false  # no request leaves the reader's machine
  features: [content.code.copy, navigation.footer, navigation.sections]

extra_css: [style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {returns_multiple_items: false}
            docstring_section_style: list
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - guides/train-on-your-pictures.md
      - guides/predict-and-evaluate.md
      - guides/explain-an-answer.md
      - guides/find-subclasses.md
      - guides/audit-a-data-set.md
      - guides/verify-signatures.md
      - guides/build-your-own-model.md
      - guides/tune-settings.md
      - guides/export-and-share.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/recipes.md
      - reference/zoo.md
      - reference/data.md
      - reference/files.md
      - glossary.md
  - Background:
      - method.md
      - results.md
      - contributing.md
      - credits.md
