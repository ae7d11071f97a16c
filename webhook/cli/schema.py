"""podqos schema"""


def schema() -> None:
    """Print the policy's JSON Schema, for editors and CI."""
    from webhook.cli.output import print_data
    from webhook.core.policy_schema import json_schema

    print_data(json_schema(), "json")
