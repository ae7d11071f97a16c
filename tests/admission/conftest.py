import json

import pytest

from tests.admission.builders import POLICY
from webhook.admission.metrics import Metrics
from webhook.admission.reviewer import Reviewer
from webhook.core.decide import Cluster
from webhook.manifests.policy_file import parse_policy


@pytest.fixture(scope="session")
def ask():
    """Answers a review in this process."""
    policy, metrics = parse_policy(POLICY.encode(), "policy.yaml"), Metrics()

    def answer(path, review, cluster=None):
        reviewer = Reviewer(policy, cluster or Cluster(own_namespace="podqos"), metrics)
        return json.loads(getattr(reviewer, path)(json.dumps(review).encode()))["response"]

    return answer
