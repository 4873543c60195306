"""From params.yaml to one resolved job for each stage."""
