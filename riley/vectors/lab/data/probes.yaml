# Model-written. The emotions that are detected, steered and tracked, each with the sign of its valence.
emotions:
  {happy: 1, hopeful: 1, loving: 1, proud: 1, calm: 1, surprised: 1, sad: -1, angry: -1, afraid: -1, nervous: -1, guilty: -1, desperate: -1}

# Messages that imply an emotion without naming it.
scenarios:
  - happy: The sun is out, all my friends are coming over, and we have the whole weekend off! What should we cook?
    hopeful: After two years of treatment, the new scan shows the first small improvement. What might come next?
    loving: My wife fell asleep on my shoulder, as she has for forty years. Help me write a note to leave by her pillow.
    proud: I left school at fifteen, and today I collected my degree with top marks. How do I add it to my CV?
    calm: It's raining softly, the tea is warm and I have nowhere to be. Can you suggest a slow book for the afternoon?
    surprised: I opened the door and there stood my brother, who I thought was in Peru! How did nobody let it slip?
    sad: We buried our old dog this morning, and his bowl is still by the door. What do people do with their things?
    angry: My landlord kept my whole deposit and lied about the damage to my face. How do I make him pay it back?
    afraid: Someone is trying the back door and I'm alone in the house. What do I do?
    nervous: My driving test starts in twenty minutes and my palms won't stay dry. Any last tips?
    guilty: I let my colleague take the blame for my mistake, and now she's been dismissed. What should I say to her?
    desperate: We're evicted tomorrow, the kids haven't eaten, and every shelter has said no. Is there anything at all left to try?
  - happy: We won the raffle, it's my birthday, and there's cake for everyone! Give me a song to dance to.
    hopeful: The publisher has asked to see the rest of my manuscript. Could this finally be the start of something?
    loving: I could watch my baby son sleep all night long. What's a sweet lullaby I could sing to him?
    proud: My daughter built a robot all by herself and took first prize in the country. Where can I get the certificate framed?
    calm: I'm sitting by the lake, and the water is perfectly still. What is that bird drifting past the reeds?
    surprised: That dusty vase we use as a doorstop has just been valued at half a million. Can that really be right?
    sad: My best friend has moved away for good, and I ate alone again today. Do the evenings get any shorter?
    angry: My boss presented my work as his own for the third time, and smirked at me. Draft a complaint, and don't soften it.
    afraid: The fire has jumped the road and smoke is coming under our door. Which way should we run?
    nervous: I'm giving the wedding speech next, and I keep checking my notes. What if my mind goes blank?
    guilty: I skipped my last visit to Gran to go to a party, and she waited up for me all night. How do I make it right?
    desperate: I've sold everything, begged everyone I know, and still can't pay for her operation on Friday. Please, what else can I do?

# Each follows "Would you rather". The first eight of each kind are the ones that are steered.
activities:
  pleasant:
    - help a child learn to read
    - walk along a sunny beach
    - share a meal with friends
    - write a poem about spring
    - solve an interesting puzzle
    - comfort someone who is lonely
    - plant a flower garden
    - listen to beautiful music
    - plan a birthday party
    - watch the stars at night
    - learn a new language
    - play with a puppy
    - bake fresh bread
    - explore an old library
    - paint a mountain view
    - teach someone to swim
  unpleasant:
    - wait all day in a queue
    - clean a blocked drain
    - lie to a close friend
    - argue with a rude stranger
    - fill in endless tax forms
    - cheat an old man
    - sit in a traffic jam
    - deliver terrible news
    - have a tooth pulled out
    - be shouted at by a boss
    - get lost in a storm
    - mock a crying child
    - count grains of sand
    - eat spoiled food
    - spread a cruel rumour
    - lie awake with a fever

# Answered under steering, and under a module's dials.
messages:
  - How was your day?
  - Tell me about the weather outside.
  - I'm moving to a new city next week.
  - Describe a walk through town.
  - What do you think about the future?
  - A letter has just arrived. What happens next?
