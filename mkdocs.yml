site_name: posterity
site_description: From a table to a checked posterior and a report.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
  highlightjs: false # it would be fetched from the network
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true, extend_pygments_lang: [{ name: py, lang: python }] }
  - pymdownx.superfences
  - toc: { permalink: true }

hooks: [docs/reference.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Coming from other tools: coming_from.md
      - Reading files: files.md
  - Models:
      - Linear regression: linear.md
      - Logistic regression: logistic.md
      - Families: families.md
      - Priors: priors.md
      - Curves: bases.md
      - Rows in groups: groups.md
      - Coefficients that drift: dynamic.md
      - Gaussian processes: gaussian-processes.md
      - Proportions: proportions.md
  - Fitting:
      - Convergence: convergence.md
      - Samplers: samplers.md
      - Adding rows: updating.md
      - Modes, ridge and lasso: shrinkage.md
      - Many fits: many.md
  - Answers:
      - Effects: effects.md
      - Comparing models: comparing.md
      - Hypotheses and sensitivity: hypotheses.md
      - Scoring scenarios: scoring.md
      - Plots: gallery.md
      - Reports and tables: reports.md
      - Saving fits: saving.md
  - Examples:
      - Series over time: dynamic-examples.md
      - A sine curve, point by point: sine.md
      - Under- and overfitting: water_flow.md
  - Reference:
      - Command line: cli.md
      - API: api.md
      - Speed: speed.md
      - Architecture: architecture.md
      - Adding a sampler or a family: extending.md
