site_name: evosweep
docs_dir: site/pages  # which docs/build.py fills
site_dir: site/html

theme:
  font: false  # so that the pages ask no other host for anything
  features: [navigation.sections, content.code.copy]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            inherited_members: [status, members, candidates, evaluations, timings, schedule, pareto]
            separate_signature: false
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Get started: [index.md, tutorial.md, python.md, migrating.md]
  - Worked guides: [robot.md, paper.md, from-tune.md]
  - Bring a task: [environments.md, simulators.md, trainers.md, custom-learners.md, goals.md, games.md, parameters.md]
  - Tune: [config.md, resuming.md, forks.md, algorithms.md, schedulers.md, troubleshooting.md]
  - Run a study: [studies.md, tracking.md, report.md]
  - Scale out: [sweeps.md, clusters.md]
  - Deploy: [policies.md]
  - Reference: [api.md, keys.md, record.md, benchmarks.md, architecture.md, changelog.md]
