# scripts/docs gathers the pages into docs_dir, and then has Zensical build this.
site_name: arlenvs
site_description: Gymnasium environments for evaluating and training multi-turn LLM agents
docs_dir: build/manual
site_dir: build/site

theme:
  font: false  # so that a page loads nothing from another site
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: indigo}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  links: {anchors: warn, not_found: warn, unrecognized_links: warn}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start: README.md
  - Tutorials:
      - docs/tutorials/score-a-model.md
      - docs/tutorials/your-own-tools.md
      - docs/tutorials/your-own-agent.md
      - docs/tutorials/compare-methods.md
      - docs/glossary.md
  - Evaluating:
      - docs/evaluating.md
      - docs/results.md
      - docs/viewer.md
      - docs/providers.md
      - docs/agents.md
      - docs/chat.md
      - docs/rewards.md
      - docs/datasets.md
      - docs/workers.md
  - Environments:
      - docs/environments.md
      - docs/sokoban.md
      - docs/alfworld.md
      - docs/webshop.md
      - docs/math.md
      - docs/search.md
      - docs/tools.md
      - docs/bfcl.md
      - docs/code.md
      - docs/own-environment.md
  - Data and services:
      - docs/data.md
      - docs/retrieval.md
      - docs/sandbox.md
      - docs/workspaces.md
      - docs/servers.md
  - Training:
      - docs/training.md
      - docs/metrics.md
      - docs/algorithms.md
      - docs/methods.md
      - docs/scaling.md
      - docs/trainers.md
      - docs/own-trainer.md
  - Reference:
      - docs/reference/command-arlenvs.md
      - docs/reference/command-arlenvs-train.md
      - docs/reference/arlenvs.md
      - docs/reference/arlenvs.rewards.md
      - docs/reference/arlenvs.retrieval.md
      - docs/reference/arlenvs.sandbox.md
      - docs/reference/arlenvs.rollout.tokens.md
      - docs/reference/arlenvs.rollout.tokens.hf.md
      - docs/reference/arlenvs.adapters.trl.md
      - docs/reference/arlenvs.adapters.verl_agent.md
      - docs/reference/arlenvs.adapters.skyrl.md
      - docs/reference/arlenvs_train.md
      - docs/reference/arlenvs_train.algorithms.md
  - About:
      - docs/figures.md
      - docs/tested.md
      - docs/architecture.md
      - CONTRIBUTING.md
