import resource

from evosweep.cli.main import exit_status

CALLS = 200


def page_faults_of_calls_at(depth):
    if depth:
        return page_faults_of_calls_at(depth - 1)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(CALLS):
        (lambda a=0, b=0, c=0: None)()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def test_in_a_command_no_depth_of_the_stack_takes_new_memory_for_each_call():
    faults = []

    def command():
        for depth in range(600):
            faults.append(min(page_faults_of_calls_at(depth) for _ in range(3)))

    assert exit_status(command) == 0
    assert max(faults) < CALLS / 2
