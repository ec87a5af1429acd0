import pytest

from crenel.engine.config.project_file import ProjectFile
from crenel.engine.config.settings import KubernetesSettings
from crenel.engine.sandbox.backends import candidates
from crenel.engine.sandbox.backends.kubernetes import pod_spec
from crenel.engine.sandbox.backends.kubernetes.checks import check_image
from crenel.engine.util.errors import CrenelError
from support.policies import run_settings

EVERY_KEY = """\
backend: kubernetes
kubernetes:
  context: arn:aws:eks:eu-west-1:1:cluster/dev
  namespace: agents
  node_selector: {example.com/pool: agents, spot: "true", marked: ""}
  tolerations:
    - {key: pool, value: agents, effect: noschedule}
    - operator: Exists
      effect: NoExecute
      tolerationSeconds: 30
  pull_secrets: [registry]
  pull_policy: always
  runtime_class: kata
  priority_class: low
  service_account: puller
  labels: {team: tools}
  annotations: {example.com/note: a = b}
  seccomp_profile: Localhost/profiles/crenel.json
  storage: 20Gi
  cpu_request: 0.5
  memory_request: 2g
  start_timeout: 30
  orphan_timeout: 90
"""


def test_every_key_is_read_into_the_form_of_the_api(workspace, configure):
    configure(EVERY_KEY)
    settings = run_settings("--namespace=other")
    assert settings.isolate
    assert settings.kubernetes == KubernetesSettings(
        context="arn:aws:eks:eu-west-1:1:cluster/dev",
        namespace="other",
        node_selector={"example.com/pool": "agents", "spot": "true", "marked": ""},
        tolerations=(
            {"key": "pool", "value": "agents", "effect": "NoSchedule"},
            {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30},
        ),
        pull_secrets=("registry",),
        pull_policy="Always",
        runtime_class="kata",
        priority_class="low",
        service_account="puller",
        labels={"team": "tools"},
        annotations={"example.com/note": "a = b"},
        seccomp_profile={"type": "Localhost", "localhostProfile": "profiles/crenel.json"},
        storage=20 << 30,
        cpu_request=0.5,
        memory_request=2 << 30,
        start_timeout=30,
        orphan_timeout=90,
    )


def test_a_pod_requests_a_share_of_its_node_unless_it_is_told_another(workspace, configure):
    def requests(*flags):
        pod = pod_spec.manifest(run_settings(*flags), ["python3"], [])
        both = (each["resources"]["requests"] for each in pod["spec"]["containers"])
        return [(each["cpu"], int(each["memory"]) >> 20) for each in both]

    assert requests() == [("100m", 192), ("100m", 1024)]
    assert requests("--cpus=2", "--memory=64m") == [("100m", 64), ("2000m", 64)]
    configure("kubernetes: {cpu_request: 0.05, memory_request: 4g}")
    assert requests("--cpus=2", "--memory=2g") == [("50m", 192), ("50m", 2048)]


def test_doctor_gives_its_trial_run_the_same_settings(workspace, configure, crenel_home):
    from crenel.engine.doctor.cluster import config_for

    configure(EVERY_KEY)
    chosen = run_settings().kubernetes
    (crenel_home / "config.yaml").write_text(config_for(chosen))
    assert run_settings().kubernetes == chosen


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("namespace: ../secrets", "is not a namespace"),
        ("node_selector: {a b: c}", "is not a label's name"),
        ("labels: {crenel/run: x}", "Crenel sets the names"),
        ("tolerations: [pool=agents:NoSchedule]", "as in a pod's spec"),
        ("tolerations: [{key: a, efect: NoSchedule}]", "Did you mean effect"),
        ("tolerations: [{effect: NoSchedule}]", "needs a key"),
        ("tolerations: [{key: a, operator: Exists, value: b}]", "takes no value"),
        ("seccomp_profile: Localhost", "Localhost/FILE"),
        ("nodeSelector: {a: b}", "kubernetes.node_selector"),
    ],
)
def test_a_bad_value_is_named_with_its_line(workspace, configure, line, words):
    configure(f"kubernetes:\n  {line}")
    with pytest.raises(CrenelError, match=f"config.yaml:2: .*{words}"):
        run_settings()


def test_a_cluster_is_used_only_when_it_is_named(workspace, configure):
    configure("kubernetes: {context: dev}")
    for flags in ([], ["--image=a"], ["--backend=docker"]):
        assert not any(each.remote for each in candidates(run_settings(*flags)))
    assert [each.name for each in candidates(run_settings("--backend=kubernetes"))] == [
        "kubernetes"
    ]
    with pytest.raises(CrenelError, match="--context is for a cluster"):
        run_settings("--context=dev")


def test_a_project_chooses_a_cluster_only_with_trust_and_cannot_weaken_the_pod(workspace):
    file = workspace / "agent.yaml"
    file.write_text("backend: kubernetes\nkubernetes: {context: prod}")
    with pytest.raises(CrenelError, match="trust"):
        run_settings()
    review = "\n".join(ProjectFile.read(workspace).review())
    assert "sends the workspace to a cluster" in review and "prod (chooses the cluster" in review
    assert run_settings("--trust").kubernetes.context == "prod"
    for line in ("runtime_class: runc", "seccomp_profile: Unconfined", "service_account: admin"):
        file.write_text(f"kubernetes: {{{line}}}")
        with pytest.raises(CrenelError, match="only your own config"):
            run_settings("--trust")


def test_a_pod_needs_an_image_that_a_node_can_pull(workspace):
    (workspace / "Dockerfile").write_text("FROM scratch")
    for flags, words in (([], "needs an image"), (["--dockerfile=Dockerfile"], "cannot build")):
        with pytest.raises(CrenelError, match=words):
            check_image(run_settings("--backend=kubernetes", *flags))
