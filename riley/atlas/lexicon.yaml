# Model-written. The paper gives the four levels, and not its words.
words:
  1.0: >
    adore adored agony amazing awesome despair despise devastated devastating ecstatic elated enraged euphoric furious
    hate hated hates hatred heartbroken horrified horrifying hopeless livid loathe love loved loves overjoyed panic panicked
    suicidal terrified terrifying thrilled unbearable worthless
  0.8: >
    afraid angry anxious ashamed awful beautiful brilliant cried crying delighted depressed depressing disgusted disgusting
    dread dreadful excellent excited exciting fantastic fear frightened grief hilarious horrible incredible joy joyful
    miserable outraged perfect rage scared scary shocked terrible tragic wonderful
  0.6: >
    annoyed annoying bad disappointed disappointing embarrassed enjoy enjoyed enjoying frustrated frustrating fun funny glad
    grateful great guilty happy hope hopeful hurt hurts jealous lonely lovely mad nervous pain painful pleased proud regret
    relief relieved sad sadly sorry stressed surprised thankful unhappy upset worried worry
  0.3: >
    alright bored boring bothered calm comfortable concerned confused content cool curious fine good interested interesting
    liked meh nice odd okay pleasant strange thank thanks tired uneasy unsure weird
intensifiers: absolutely deeply extremely incredibly really terribly totally truly utterly very
absolutists: always completely entirely everything forever never nothing
