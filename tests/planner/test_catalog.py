import re

import pytest

from webhook.core.nodes import Shape
from webhook.core.objects import Taint
from webhook.planner.catalog import MAX_BYTES, CatalogError, read_catalog
from webhook.planner.sheet import MAX_ROWS

HEADER = "name,vcpus,memory_mib,usd_per_hour"
PLAIN = f"{HEADER}\nsmall,2,4096,0.0765\nlarge,32,65536,1.224\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "types.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_catalog(path, **options)

    return read


def test_built_in_catalog_gives_its_date_and_region():
    catalog = read_catalog(None)
    assert catalog.description == "built-in catalog: 38 types in us-east-1 priced on 2026-07-20 (2 burstable left out)"
    assert len(read_catalog(None, burstable=True).types) == 40


def test_four_columns_are_enough(read):
    small = read(PLAIN).types[0]
    assert (small.name, small.price, small.shape) == ("small", 0.0765, Shape(4 << 30, 0, 2))
    assert small.allocatable == {"cpu": 1930, "memory": 2223 << 20, "pods": 110}
    assert small.labels["kubernetes.io/arch"] == "amd64"
    assert read(f"{HEADER}\ntiny,1,512,1").types[0].allocatable["memory"] == 256 << 20


def test_optional_columns(read):
    (gpu,) = read(
        f"{HEADER},swap_mib,threads_per_core,gpus,arch,generation,zones,labels,taints,resources,notes\n"
        'g,4,8192,1,1024,2,1,aarch64,5.0,"a, b",pool=ml;bare,gpu:NoSchedule a=b:NoExecute,ephemeral-storage=1Gi,any'
    ).types
    assert gpu.shape == Shape(8 << 30, 1 << 30, 4, 2)
    assert (gpu.allocatable["nvidia.com/gpu"], gpu.allocatable["ephemeral-storage"]) == (1, 1 << 30)
    assert gpu.zones == ("a", "b")
    assert gpu.taints == {Taint("gpu", "", "NoSchedule"), Taint("a", "b", "NoExecute")}
    labels = {"pool": "ml", "bare": "", "kubernetes.io/arch": "arm64", "karpenter.k8s.aws/instance-generation": "5"}
    assert labels.items() <= gpu.labels.items()


def test_aws_catalog_and_default_allocatable_agree(shared_data, read):
    path = shared_data / "planner" / "aws-instance-types.csv"
    given = {each.name: each for each in read_catalog(path, burstable=True).types}
    assert len(given) == 1345
    assert given["g4ad.xlarge"].allocatable == {"cpu": 3920, "memory": 14712 << 20, "pods": 8, "amd.com/gpu": 1}
    for each in read(path.read_text().replace("allocatable_", "x")).types:
        assert each.allocatable["cpu"] == given[each.name].allocatable["cpu"]
    for each in read_catalog(None).types:
        assert (each.price, each.allocatable) == (given[each.name].price, given[each.name].allocatable)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        PLAIN.replace("\n", "\r"),
        "sep=;\r\n" + PLAIN.replace(",", ";").replace(".", ",").replace("65536", "65.536"),
        "Our prices,,,\n\n" + PLAIN.replace("\n", "\n,,,\n# a note\n"),
        PLAIN.replace(HEADER, "Name, vCPUs, Memory (MiB), USD per hour"),
        PLAIN.replace("65536,1.224", '"65,536", $1.224 ').replace("4096,0.0765", "4096.00,7.65E-02"),
    ],
)
def test_spreadsheet_forms_read_the_same(read, content):
    assert read(content) == read(PLAIN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: no header"),
        (HEADER, "lists no node types"),
        ("name,vcpus\n", "lacks memory_mib, usd_per_hour"),
        (f"{HEADER},taint\n", "column 'taint' is unknown; did you mean taints?"),
        (f"{HEADER},Name\n", "two columns named name"),
        (PLAIN + "x,2,4096,0,5", "line 4: 'x,2,4096,0,5' has 5 cells"),
        (PLAIN + 'x,2,4096,"0,5"', "line 4: usd_per_hour '0,5' does not use '.' for decimals"),
        (
            f"{HEADER}\nx,2,4096,1.224".replace(",", ";"),
            "line 2: usd_per_hour '1.224' could have decimals or thousands",
        ),
        (PLAIN + "x,2,4096,€1", "line 4: usd_per_hour '€1' is not an amount in US dollars"),
        (PLAIN + "x,2,4096,nan", "'nan' is not an amount"),
        (PLAIN + "x,2,4096,-1", "'-1' is negative"),
        (PLAIN + "x,2,4096,0", "'0' must be more than 0"),
        (PLAIN + "x,2,4096", "line 4: usd_per_hour is empty"),
        (PLAIN + "x,2,16,1", "memory_mib '16' is not a whole number from 256"),
        (PLAIN + "Total,34,69632,1.3005", "line 4: name 'Total' is a row of totals"),
        (PLAIN + "x\0,2,4096,1", "has a control character"),
        (f"{HEADER},arch\nx,2,4096,1,n/a", "arch 'n/a' cannot be a label's value"),
        (PLAIN + "small,2,4096,1", "line 4: name 'small' is also on line 2"),
        (PLAIN + '"x,2,4096,1\ny,2,4096,1', "line 4: a quote is misplaced"),
        ((PLAIN + "é,2,4096,1").encode("cp1252"), "is not UTF-8"),
        (f"{HEADER},taints\nx,2,4096,1,a=b", "has 'a=b' where key=value:NoSchedule belongs"),
        (f"{HEADER},burstable\nx,2,4096,1,often", "burstable 'often' is neither"),
        (f"{HEADER},burstable\nx,2,4096,1,TRUE", "lists only burstable"),
        (f"{HEADER},allocatable_cpu_milli\nx,2,4096,1,2001", "'2001' is not a whole number from 3 to 2000"),
        pytest.param(PLAIN + "x,2,4096,1\n" * MAX_ROWS, "more than 20,000 rows", id="rows"),
        pytest.param(PLAIN + " " * MAX_BYTES, "larger than 8 MiB", id="bytes"),
    ],
)
def test_messages_name_the_cause(read, content, message):
    with pytest.raises(CatalogError, match=rf"types\.csv: .*{re.escape(message)}"):
        read(content)


def test_missing_file(tmp_path):
    with pytest.raises(CatalogError, match="No such file"):
        read_catalog(tmp_path / "absent.csv")
