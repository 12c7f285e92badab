import numpy as np

from lesion.studies.stimuli import facts, kinship, nesting

RNG = np.random.default_rng(0)


def test_nested_and_flat_sentences_match_in_length_and_nouns_and_their_inner_verbs_agree():
    for plural in (False, True) * 10:
        frame = nesting.frame(RNG, plural)
        nested, flat = (frame[form, 3]["prompt"].split() for form in ("nested", "flat"))
        assert (len(nested), nested[4:11:3]) == (len(flat), flat[5::4])
        assert (frame["nested", 3]["good"] in ("are", "were", "have")) == plural
        for noun, verb in zip(nested[4:11:3], nested[:10:-1], strict=True):
            assert noun.endswith("s") != verb.endswith("s")


def test_each_deduction_follows_from_its_own_text():
    for _ in range(10):
        problem = kinship.problem(RNG)
        for condition in kinship.CONDITIONS[:5]:
            for text, truth in zip(problem[condition], (True, False), strict=True):
                context, question, _ = text.split("\n")
                _, _, person, _, result, *_ = question.split()
                sentences = [sentence.split() for sentence in context.split(".")[:-1]]
                (needed,) = (s[1:3] for s in sentences if s[0] == "Every" and s[-1] == result)
                (stated,) = (s[3:5] for s in sentences if s[0] == person)
                assert (needed == stated) == truth
        assert problem["real"][0].endswith(problem["real, no rules"][0])


def test_every_question_is_about_one_list_in_which_so_many_things_go_by_its_noun():
    items = facts.recall(facts.NAMES, facts.THINGS, ["zorp"], RNG)
    (listed,) = {item["prompt"].rpartition(",")[0] for item in items}
    for item, (name, count) in zip(items, facts.QUESTIONS.items(), strict=True):
        _, noun, _ = (question := item["prompt"].rpartition(",")[2]).split()
        assert f"{question} {item['options'][item['answer']]}," in listed
        assert (listed.count(question), listed.split().count(noun)) == (1, count)
        assert (noun == "zorp") == (name == "shifted")


def test_unseen_triples_follow_from_the_seen_ones():
    seen, unseen = facts.knowledge_graph(12, 3, RNG)
    known = {(head, relation): tail for head, relation, tail in seen}
    assert len(unseen) == 9
    for head, relation, tail in unseen:
        assert (head, relation) not in known
        assert known[known[head, relation - 3], (relation - 2) % 3] == tail
