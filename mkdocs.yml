site_name: pxl
site_description: Runs a compiled function once per row of your arrays, on any OpenCL device
theme:
  name: readthedocs

nav:
  - index.md
  - tutorial.md
  - Writing functions:
      - python-tasks.md
      - task-language.md
      - modules.md
      - comprehensions.md
      - fft.md
  - Running them:
      - running.md
      - streaming.md
      - scaling-out.md
      - command-line.md
      - profiling.md
      - performance.md
  - Reference:
      - drivers.md
      - migrating.md
      - trust.md
      - api.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              warn_missing_types: false  # the types of **options are in their TypedDict
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_source: false
