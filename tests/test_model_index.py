import yaml


def test_the_model_index_names_real_configs_and_claims_no_score(repository):
    models = yaml.safe_load((repository / "model-index.yml").read_text(encoding="utf-8"))["Models"]
    assert all((repository / model["Config"]).is_file() for model in models)
    # A score in the index implies a measurement, which would need its weights, seed and log.
    assert {key for model in models for key in model} == {"Name", "In Collection", "Config", "Metadata"}
